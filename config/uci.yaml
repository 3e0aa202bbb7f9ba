description: >-
  The standard UCI regression benchmark on its 20 published splits, with tuning inside each split.
  The ranges were set from cross-validation on the first split's training rows.
defaults: 1
published: uci

datasets:
  boston:
  concrete:
  energy:
  yacht:
  wine-quality-red:
  # It has rows enough for one validation set, and needs more steps.
  power:
    tuning: {validation: holdout, trials: 5, startup: 3}
    space:
      activation: relu
      steps: 30000
      weight_decay: {low: 1e-8, high: 1e-5, log: true}

splits: {count: 20, test_fraction: 0.1, seed: 1}
tuning: {trials: 10, folds: 3}
resampling: {repeats: 0}
space:
  n_members: {low: 4, high: 8}
  n_hidden: {low: 16, high: 48}
  activation: [tanh, relu]
  learning_rate: {low: 0.01, high: 0.06, log: true}
  weight_decay: {low: 1e-6, high: 0.01, log: true}
  steps: 3000
  batch_size: 128

methods:
  ncl:
  bagging:
  independent:
  single:
  ridge:
    estimator: sklearn.linear_model.Ridge
    space: {alpha: [0.01, 1, 100]}
  forest:
    estimator: sklearn.ensemble.RandomForestRegressor
    space: {max_features: [0.4, 1.0]}
    tuning: {validation: holdout}
  boosting:
    estimator: sklearn.ensemble.HistGradientBoostingRegressor
    space: {max_iter: 300, min_samples_leaf: [3, 20]}
    tuning: {validation: holdout}
