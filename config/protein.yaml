description: The uci experiment on its largest dataset, Protein, which has 5 published splits.
published: uci
datasets: [protein]
splits: {count: 5, test_fraction: 0.1, seed: 1}
tuning: {validation: holdout, trials: 16}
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
