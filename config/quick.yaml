description: A first look, in a few minutes, on data that needs no download.
datasets:
  friedman: {n_train: 200, n_test: 1000}
  boston:
  breast-cancer-diagnostic:
methods: [ncl, bagging, independent, single]
space: # Small networks on all rows at once, so that it stays quick.
  n_members: {low: 2, high: 16}
  n_hidden: {low: 2, high: 16}
  activation: tanh
  bins: 0
  learning_rate: {low: 3e-3, high: 0.1, log: true}
  weight_decay: {low: 1e-6, high: 0.1, log: true}
  batch_size: null
  epochs: 1000
splits: {count: 3}
tuning: {trials: 15}
resampling: {repeats: 20}
sweeps:
  lambda:
    datasets: [friedman, boston]
    methods: [ncl]
    grid:
      lam: [0, 0.3, 0.6, 0.8, 0.9, 0.96, 0.99, 1]
    fixed: {n_members: 6, n_hidden: 2, weight_decay: 3e-3}
  members:
    datasets: [friedman]
    methods: [ncl, bagging, independent]
    grid:
      n_members: [2, 4, 8, 16]
    fixed: {n_hidden: 2, lam: 0.9, weight_decay: 3e-3}
  hidden:
    datasets: [friedman]
    methods: [ncl, bagging, independent]
    grid:
      n_hidden: [1, 2, 4, 8, 16]
    fixed: {n_members: 6, lam: 0.9, weight_decay: 3e-3}
