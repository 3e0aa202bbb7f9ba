description: >-
  The four methods on nine classification sets, and which measures of diversity track an ensemble's
  test error.
defaults: 2 # as in results/reference
datasets: [australian, breast-cancer-diagnostic, breast-cancer-original, glass, heart, ionosphere,
  sonar, vehicle, wine]
methods: [ncl, bagging, independent, single]
splits: {count: 10, test_fraction: 0.2}
tuning: {trials: 12}
resampling: {repeats: 10}
space:
  n_members: {low: 2, high: 10}
  n_hidden: {low: 2, high: 12}
  learning_rate: {low: 0.01, high: 0.1, log: true}
  weight_decay: {low: 1e-4, high: 0.1, log: true}
  activation: tanh
  bins: 0
  batch_size: null
  epochs: 300

sweeps:
  measures:
    methods: [ncl]
    analysis: measures
    splits: all
    resampling: {repeats: 0}
    grid:
      lam: [0, 0.5, 0.8, 0.95, 1]
      n_members: [3, 5, 9, 15]
    fixed: {n_hidden: 3, weight_decay: 3e-3}
