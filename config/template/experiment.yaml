# Check this file with `nclbench check experiment.yaml`, and run it with `nclbench run`.
# Every key but `datasets` has a default. Paths are relative to this file.
name: mine # The results go to results/mine.
# metric: mae # Tunes the methods and names the winner. Or nll, auc and others.

datasets:
  friedman: {n_train: 200, n_test: 1000} # synthetic
  # concrete: {} # from the UCI catalogue
  # plant: {path: plant.csv, target: output, task: regression, drop: [id]} # your own

# For every network method. A value is fixed, a list is a choice, and a mapping is a range.
# A setting that is left out has its default, which for n_layers, activation and bins is a search.
space:
  n_members: {low: 2, high: 8}
  n_hidden: {low: 2, high: 8}
  learning_rate: {low: 3e-3, high: 0.1, log: true}
  weight_decay: {low: 1e-6, high: 0.1, log: true}
  epochs: 500

methods:
  ncl: {} # also tunes lam from 0 to 1
  bagging: {}
  independent: {}
  mine: # Running this file runs the code that it names.
    loss: "my_loss.py:loss"
    space:
      strength: {low: 0.0, high: 0.5}
    baseline: {strength: 0} # There it is the independent ensemble, and is compared with that.
  # gated: {network: "net.py:Gated", space: {width: [8, 32]}} # your own nn.Module as the member
  # lightgbm: {} # also xgboost, catboost, forest, extra-trees and linear
  # svr: {estimator: sklearn.svm.SVR, space: {C: [1, 10, 100]}} # any scikit-learn estimator

# Small budgets, for a first run. For a paper, try 20 splits, 30 trials and 30 repeats.
splits: {count: 3, test_fraction: 0.1}
tuning: {trials: 10, folds: 3}
resampling: {repeats: 10} # 0 leaves the decomposition out.

# sweeps: # a full grid, resampled at every point
#   strength:
#     methods: [mine]
#     grid: {strength: [0, 0.1, 0.2, 0.4]}
#     tuned: true # The other settings are as each split's study chose them.
