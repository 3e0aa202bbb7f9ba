description: >-
  With equal tuning, does any λ other than 0 help today's tabular ensembles, in error or in
  calibration? Each kind of ensemble is tuned with λ and without it. A sweep then holds each tuned
  setting and moves λ alone. This protocol was fixed before any of its test errors was seen.
metric: [rmse, log_loss]

# Copies of a row stay on one side of every split.
defaults: 2 # as in results/reference
datasets:
  abalone: &whole {group_duplicates: true}
  airfoil: *whole
  auto-mpg: *whole
  boston: *whole
  concrete: *whole
  energy: *whole
  naval: *whole
  power: *whole
  protein: *whole
  wine-quality-red: *whole
  yacht: *whole
  cpu-act: {<<: *whole, pmlb: 197_cpu_act}
  houses: {<<: *whole, pmlb: 537_houses}
  pol: {<<: *whole, pmlb: 201_pol}
  wind: {<<: *whole, pmlb: 503_wind}
  australian: *whole
  breast-cancer-diagnostic: *whole
  glass: *whole
  heart: *whole
  ionosphere: *whole
  sonar: *whole
  vehicle: *whole
  phoneme: {<<: *whole, pmlb: phoneme}
  satimage: {<<: *whole, pmlb: satimage}
  segmentation: {<<: *whole, pmlb: segmentation}
  spambase: {<<: *whole, pmlb: spambase}

splits: {count: 5, test_fraction: 0.3, sample: 2000}
tuning: {trials: 16, startup: 4, pruning: folds}
resampling: {repeats: 0}
jobs: {splits_per_job: 5}
tracking: {trials: none}
# The learning rate and the weight decay are searched over their default ranges.
space:
  n_members: 6
  n_layers: 2
  activation: relu
  bins: [0, 16]
  lam: {low: -2.0, high: 1.0}
  steps: 1000
  batch_size: 128

methods:
  small: {base: independent, space: &small {n_hidden: 4}}
  small-ncl: {base: ncl, space: *small}
  large: {base: independent, space: &large {n_hidden: 64}}
  large-ncl: {base: ncl, space: *large}
  small-tabm: {base: independent, space: &small-tabm {n_hidden: 4, architecture: tabm}}
  small-tabm-ncl: {base: ncl, space: *small-tabm}
  large-tabm: {base: independent, space: &large-tabm {n_hidden: 64, architecture: tabm}}
  large-tabm-ncl: {base: ncl, space: *large-tabm}
  gaussian: {base: independent, space: &gaussian {n_hidden: 64, output: gaussian}}
  gaussian-ncl: {base: ncl, space: *gaussian}

sweeps:
  lambda:
    methods: [small-ncl, large-ncl, small-tabm-ncl, large-tabm-ncl, gaussian-ncl]
    tuned: true
    splits: 3
    resampling: {repeats: 4}
    grid:
      lam: [-2, -0.5, 0, 0.5, 0.9, 1]
