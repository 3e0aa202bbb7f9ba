description: >-
  ncl-auto, which sets λ and weight decay from the training rows, against ncl tuned by Optuna at the
  same size; and how closely it holds a target. It was developed on none of the four real datasets.
defaults: 2 # as in results/reference
datasets:
  boston:
  concrete:
  energy:
  yacht:
  friedman: {splits: {count: 3}}
methods: [ncl, ncl-auto]
splits: {count: 10}
tuning: {trials: 15}
resampling: {repeats: 0}
space:
  n_members: 6
  n_hidden: 6
  activation: tanh
  bins: 0
  learning_rate: 0.03
  batch_size: null
  epochs: 1000

sweeps:
  variance-target:
    datasets: [friedman]
    methods: [ncl-auto]
    resampling: {repeats: 20}
    grid:
      variance_target: [0.3, 0.6, 1.2, 2.4]
  covariance-target:
    datasets: [friedman]
    methods: [ncl-auto]
    resampling: {repeats: 20}
    grid:
      covariance_target: [-2, -0.5, 0, 0.5]
