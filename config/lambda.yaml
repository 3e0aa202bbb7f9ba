description: >-
  Does any λ help the ensembles that the size experiment leaves out: members that share their weights,
  as TabM's do, and members with Gaussian outputs? It adds a negative λ, and scores of calibration.
  Each λ is an arm with the same full search as the others. This protocol was fixed before any of its
  test errors was seen.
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

splits: {count: 1, folds: 3, sample: 2000}
tuning: {trials: 12, holdout_fraction: 0.3} # enough for every combination below
resampling: {repeats: 3}
jobs: {splits_per_job: 3}
tracking: {trials: none}
space: {n_members: 6, n_hidden: 32, n_layers: 2, activation: relu, batch_size: 64, check_every: 1000}
methods: {}

sweeps:
  shared: &sweep
    methods: [ncl]
    fixed: {architecture: tabm}
    splits: all
    grid: {lam: [-1, 0, 0.5, 0.9, 1]}
    tune:
      learning_rate: [0.003, 0.01, 0.03]
      weight_decay: [1e-4, 3e-3]
      steps: [200, 1500]
  gaussian:
    <<: *sweep
    fixed: {output: gaussian}
    datasets: [auto-mpg, boston, concrete, energy, yacht, abalone, airfoil, naval, power, protein,
      wine-quality-red, cpu-act, houses, pol, wind]
