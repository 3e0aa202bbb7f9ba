description: >
  Is the search fair? The placebo is NCL with a penalty too small to do anything, so any difference
  between it and the independent ensemble is the tuner's luck. With 2 hidden units the penalty has
  a real effect, which the same search must still find.
datasets:
  friedman: {n_train: 200, n_test: 1000, splits: {count: 8}}
  friedman-narrow: {base: friedman, n_train: 200, n_test: 1000, space: {n_hidden: 2}}
methods:
  independent:
  ncl:
  placebo: {base: ncl, space: {lam: {low: 0.0, high: 1e-6}}}
splits: {count: 24}
tuning: {trials: 15}
resampling: {repeats: 0}
