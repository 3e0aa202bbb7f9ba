description: >-
  With B parameters, should one train one network, four independent ones or four coupled ones? Each
  λ is an arm with the same full search as the others. On Friedman's task with 100 parameters,
  coupling is known to beat independent training, though not one network. This protocol was fixed
  before any of its test errors was seen.
metric: [rmse, log_loss]
defaults: 3

# Copies of a row stay on one side of every split. Small tables tune on three folds, and large ones
# on one validation set.
datasets:
  auto-mpg: &small {group_duplicates: true}
  boston: *small
  concrete: *small
  energy: *small
  yacht: *small
  abalone: &large {group_duplicates: true, tuning: {validation: holdout}}
  airfoil: *large
  naval: *large
  power: *large
  protein: *large
  wine-quality-red: *large
  cpu-act: {<<: *large, pmlb: 197_cpu_act}
  houses: {<<: *large, pmlb: 537_houses}
  pol: {<<: *large, pmlb: 201_pol}
  wind: {<<: *large, pmlb: 503_wind}
  australian: *small
  breast-cancer-diagnostic: *small
  glass: *small
  heart: *small
  ionosphere: *small
  sonar: *small
  vehicle: *small
  phoneme: {<<: *large, pmlb: phoneme}
  satimage: {<<: *large, pmlb: satimage}
  segmentation: {<<: *large, pmlb: segmentation}
  spambase: {<<: *large, pmlb: spambase}
  friedman:
    n_train: 1000
    splits: {count: 12, folds: null, sample: null}
    tuning: {validation: holdout}

splits: {count: 1, folds: 3, sample: 4500, initialisations: 5}
tuning: {trials: 36, holdout_fraction: 0.3} # enough for every combination below
resampling: {repeats: 3}
jobs: {splits_per_job: 10}
tracking: {trials: none}
methods: {}
# With one layer of ReLU, one weight decay penalises a function alike in one network and in members.
space: {n_members: 4, activation: relu, batch_size: 64, check_every: 1000}

# Every arm tries a whole grid, since a search of ranges starts from settings that were chosen for
# ensembles. One wide network wants about a third of its members' rate and overfits sooner, so rates
# step by three and a short training is offered. Narrow independent members learn the most slowly, so
# the long training is longer at the smaller sizes.
sweeps:
  regression-25000: &regression
    analysis: size
    datasets: [auto-mpg, boston, concrete, energy, yacht, abalone, airfoil, naval, power, protein,
      wine-quality-red, cpu-act, houses, pol, wind]
    methods: [single, independent, bagging, ncl]
    splits: all
    grid: &grid {max_parameters: [25000], n_layers: [1, 2], lam: [0.7, 0.95, 1]}
    tune: &numbers
      learning_rate: [0.003, 0.01, 0.03, 0.1]
      weight_decay: [1e-5, 3e-4, 5e-3]
      steps: [200, 1500]
  classes-25000: &classification
    <<: *regression
    datasets: [australian, breast-cancer-diagnostic, glass, heart, ionosphere, sonar, vehicle,
      phoneme, satimage, segmentation, spambase]
    tune: &classes {<<: *numbers, weight_decay: [1e-4, 2e-3, 2e-2], steps: [100, 1000]}
  regression-3000:
    <<: *regression
    grid: &middle {<<: *grid, max_parameters: [3000]}
    tune: {<<: *numbers, steps: [300, 4000]}
  classes-3000:
    <<: *classification
    grid: *middle
    tune: {<<: *classes, steps: [150, 2000]}
  # A limit of 400 gives sizes from about 200 up, and much less leaves some dataset with no sizes that
  # agree. Members here have as few as one unit, which ReLU can switch off, so tanh is tried too.
  regression-400:
    <<: *regression
    grid: &least {<<: *grid, max_parameters: [400]}
    tune: &narrow
      <<: *numbers
      learning_rate: [0.01, 0.03, 0.1]
      steps: [300, 6000]
      activation: [relu, tanh]
  classes-400:
    <<: *classification
    grid: *least
    tune: {<<: *narrow, weight_decay: [1e-4, 2e-3, 2e-2], steps: [150, 4000]}
  # A member of two units cannot fit this function alone (Brown, Wyatt and Tiňo 2005).
  known:
    <<: *regression
    datasets: [friedman]
    grid: {<<: *grid, max_parameters: [100], n_layers: [1]}
    tune: *narrow
