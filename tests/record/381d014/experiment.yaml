name: released
datasets:
  plant: {path: plant.csv, target: output}
  lines: {path: plant.csv, target: line, splits: {count: 1}}
methods:
  ncl:
  bagging: {space: &small {n_members: 2, n_hidden: 2, epochs: 20}}
  noisy: {base: ncl, space: {<<: *small, dropout: 0.1, augment: "mine.py:jitter"}}
  mine: {loss: "mine.py:loss", space: {<<: *small, strength: [0, 0.2]}}
  gammas: {base: ncl, space: {<<: *small, gamma: [0, 0.5], activation: elu}}
  adaboost: {space: *small}
  ncl-auto: {space: *small}
  ridge: {estimator: sklearn.linear_model.Ridge, space: {alpha: [1, 10]}}
splits: {count: 2, test_fraction: 0.2}
tuning: {trials: 3, startup: 2, folds: 2}
resampling: {repeats: 2}
sweeps:
  variance:
    {datasets: plant, methods: ncl, analysis: variance, grid: {lam: [0, 0.9]}, fixed: *small}
  measures:
    {datasets: lines, methods: ncl, analysis: measures, grid: {gamma: [0, 0.5]}, fixed: *small}
