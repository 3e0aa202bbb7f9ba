# What made the record beside it, which is never regenerated.
name: format-3
datasets:
  plant: {path: plant.csv, target: output}
  lines: {path: plant.csv, target: line, splits: {count: 1}}
methods:
  ncl:
  lightgbm:
    space: {n_estimators: 20}
  mine:
    estimator: "mine.py:Halves"
    space: {alpha: [0.1, 10]}
  stack: {blend: [ncl, lightgbm, mine]}
space: {n_members: {low: 2, high: 3}, n_hidden: [2, 3], steps: 60}
splits: {count: 2, test_fraction: 0.2}
tuning: {trials: 3, folds: 2}
resampling: {repeats: 3}
sweeps:
  lam: {datasets: plant, methods: ncl, grid: {lam: [0, 1]}, tuned: true}
