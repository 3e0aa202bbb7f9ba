description: The uci experiment on its largest dataset, Protein, which has 5 published splits.
defaults: 1
published: uci
datasets: [protein]
splits: {count: 5, test_fraction: 0.1, seed: 1}
tuning: {validation: holdout, trials: 4, startup: 3}
resampling: {repeats: 0}
space:
  n_members: {low: 4, high: 8}
  n_hidden: {low: 32, high: 100}
  activation: relu
  learning_rate: {low: 0.01, high: 0.06, log: true}
  weight_decay: {low: 1e-8, high: 1e-5, log: true}
  steps: 30000
  batch_size: 256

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
  boosting:
    estimator: sklearn.ensemble.HistGradientBoostingRegressor
    space: {max_iter: 300, min_samples_leaf: [3, 20]}
