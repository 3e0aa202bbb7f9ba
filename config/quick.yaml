description: >
  A first look, in a few minutes, on data that needs no download. In friedman-narrow each member has
  two hidden units and cannot fit the function alone, which is where NCL's penalty should help.
  Eight fresh draws of a synthetic task can settle a lead. Three splits of a real table seldom can.
datasets:
  friedman: {n_train: 200, n_test: 1000}
  friedman-narrow: # Enough rows for bias to dominate, and a search over λ and M alone.
    base: friedman
    n_train: 500
    n_test: 1000
    space: {n_members: {low: 4, high: 8}, n_hidden: 2, learning_rate: 0.03, weight_decay: 1e-4}
  boston: {splits: {count: 3}}
  breast-cancer-diagnostic: {splits: {count: 3}}
methods:
  ncl:
  bagging:
  independent:
  single:
  lightgbm: # A hundred rounds at a high rate, so that it stays quick.
    space:
      n_estimators: 100
      early_stopping_rounds: 0
      learning_rate: {low: 0.05, high: 0.4, log: true}
      num_leaves: {low: 2, high: 12, log: true}
space: # Small networks on all rows at once, for the same reason.
  n_members: {low: 2, high: 8}
  n_hidden: {low: 2, high: 12}
  n_layers: 1
  activation: tanh
  bins: 0
  learning_rate: {low: 0.01, high: 0.1, log: true}
  weight_decay: {low: 1e-4, high: 0.03, log: true}
  batch_size: null
  epochs: 500
splits: {count: 8}
tuning: {trials: 8, startup: 2}
resampling: {repeats: 5}
sweeps:
  lambda:
    datasets: [friedman, boston]
    methods: [ncl]
    grid:
      lam: [0, 0.3, 0.6, 0.8, 0.9, 0.96, 0.99, 1]
    fixed: {n_members: 6, n_hidden: 2, weight_decay: 3e-3, epochs: 1000}
    resampling: {repeats: 20}
  members:
    datasets: [friedman]
    methods: [ncl, bagging, independent]
    grid:
      n_members: [2, 4, 8, 16]
    fixed: {n_hidden: 2, lam: 0.9, weight_decay: 3e-3, epochs: 1000}
    resampling: {repeats: 20}
  hidden:
    datasets: [friedman]
    methods: [ncl, bagging, independent]
    grid:
      n_hidden: [1, 2, 4, 8, 16]
    fixed: {n_members: 6, lam: 0.9, weight_decay: 3e-3, epochs: 1000}
    resampling: {repeats: 20}
