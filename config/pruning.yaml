description: What pruning saves in tuning time, and what it costs in error, on five UCI sets.
defaults: 2 # as in results/reference
datasets: [boston, concrete, energy, yacht, wine-quality-red]
methods:
  ncl:
  pruned: {base: ncl, tuning: {pruning: folds}}
splits: {count: 8}
tuning: {trials: 30}
resampling: {repeats: 0}
