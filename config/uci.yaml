description: >-
  The standard UCI regression benchmark on its 20 published splits, with tuning inside each split.
  The networks search the default space.
published: uci

datasets:
  boston:
  concrete:
  energy:
  yacht:
  wine-quality-red:
  # It has rows enough for one validation set.
  power:
    tuning: {validation: holdout, trials: 16, pruning: none}

splits: {count: 20, test_fraction: 0.1, seed: 1}
tuning: {trials: 24, pruning: folds}
resampling: {repeats: 2}

methods:
  ncl:
  independent:
  bagging:
  single:
  ncl-gaussian:
    base: ncl
    space: {output: gaussian}
  deep-ensemble:
  tabm:
    space: {n_members: 8, n_hidden: 32, dropout: 0}
  ridge:
    estimator: sklearn.linear_model.Ridge
    space: {alpha: [0.01, 1, 100]}
  forest:
    estimator: sklearn.ensemble.RandomForestRegressor
    space: {max_features: [0.4, 1.0]}
  boosting:
    estimator: sklearn.ensemble.HistGradientBoostingRegressor
    space:
      max_iter: 300
      early_stopping: false
      learning_rate: {low: 0.02, high: 0.3, log: true}
      max_leaf_nodes: {low: 4, high: 64, log: true, integer: true}
      min_samples_leaf: {low: 1, high: 30, log: true, integer: true}
      max_features: {low: 0.3, high: 1.0}
  lightgbm:
  blend:
    blend: [ncl, independent, bagging, single, ncl-gaussian, deep-ensemble, tabm]
  stack:
    blend: [ncl, independent, bagging, single, ncl-gaussian, deep-ensemble, tabm,
            ridge, forest, boosting, lightgbm]
