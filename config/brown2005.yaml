description: >-
  The experiment of Brown, Wyatt and Tiňo (2005) under its own protocol, and again with tuned modern
  training. It has 1 initialisation on Friedman and 3 on Boston in place of 30, about 8 values of γ
  in place of a grid of step 0.05, and at most 5000 epochs. It draws 10 Friedman samples where the
  paper has one, since the sample moves the level. The paper does not say whether rows are shuffled.
  They are here, because that came closer to its value for 6 × 6 independent units on Friedman.
published: brown2005

# Five folds, each with 60% of the rows for training, 20% for validation and 20% for testing.
splits: {count: 1, folds: 5}
resampling: {repeats: 0}
tracking: {trials: none}
space: {n_members: 6, n_hidden: 6, bins: 0}
defaults: 2 # as in results/reference

datasets:
  friedman:
    n_train: 1000
    splits: {count: 10}
    tuning: {validation: early_stopping}
    space: &classic
      activation: sigmoid
      standardize: false
      init_scale: 0.5
      optimizer: sgd
      learning_rate: 0.1
      schedule: constant
      weight_decay: 0
      batch_size: 1
      shuffle: true
      epochs: 5000
      early_stopping: true
      validation_fraction: 0.25
      stop_rule: window
      check_every: 50
      patience: 500
  boston:
    splits: {initialisations: 3}
    tuning: {validation: early_stopping}
    space: {<<: *classic, standardize: range}
  # The same rows and folds, with Adam, tanh, standardised data and weight decay.
  friedman-modern:
    base: friedman
    n_train: 1000
    splits: {count: 10}
    tuning: {validation: holdout, holdout_fraction: 0.25, trials: 12}
    space: &modern
      activation: tanh
      batch_size: null
      epochs: 1000
      <<: &ranges
        learning_rate: {low: 0.01, high: 0.1, log: true}
        weight_decay: {low: 1e-5, high: 0.01, log: true}
  boston-modern:
    base: boston
    tuning: {validation: holdout, holdout_fraction: 0.25, trials: 12}
    space: *modern

methods:
  ncl:
    space:
      gamma: [0, 0.2, 0.3, 0.4, 0.45, 0.5, 0.55, 0.6]
  independent:
  bagging: &written_out
    space: {repeat_rows: true}
  adaboost: *written_out
  # As many hidden units as an ensemble has in all, and so within 2% of its parameters.
  single:
    space: {n_hidden: 36}

sweeps:
  members:
    datasets: [friedman, boston]
    methods: &ensembles [ncl, independent, bagging, adaboost]
    splits: all
    grid: &members
      n_members: [2, 4, 6, 8, 12, 16]
    # Those that mean λ > 1 at a point's M are left out there.
    tune: &gammas
      gamma: [0, 0.2, 0.3, 0.4, 0.45, 0.5, 0.55, 0.6, 0.8, 0.9]
  hidden:
    datasets: [friedman, boston]
    methods: *ensembles
    splits: all
    grid: &hidden
      n_hidden: [2, 4, 6, 8, 12]
    tune: *gammas
  gamma:
    datasets: [friedman, boston]
    methods: [ncl]
    splits: all
    grid:
      gamma: [0, 0.2, 0.4, 0.5, 0.55, 0.6, 0.8, 1]
      n_members: [2, 4, 8, 16]
  # One network of the size of 6 × 2, 6 × 6 and 16 × 6. It chooses its learning rate on the
  # validation rows, as NCL chooses γ.
  wide:
    datasets: [friedman, boston]
    methods: [single]
    splits: all
    grid: &wide
      n_hidden: [12, 36, 96]
    tune:
      learning_rate: [0.003, 0.01, 0.03, 0.1]
  members-modern:
    datasets: [friedman-modern, boston-modern]
    methods: [ncl, independent]
    splits: all
    grid: *members
    tune: &tuned
      <<: *ranges
      lam: {low: 0, high: 1}
  hidden-modern:
    datasets: [friedman-modern, boston-modern]
    methods: [ncl, independent]
    splits: all
    grid: *hidden
    tune: *tuned
  wide-modern:
    datasets: [friedman-modern, boston-modern]
    methods: [single]
    splits: all
    grid: *wide
    tune: *ranges
