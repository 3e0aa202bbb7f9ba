description: >-
  Variance from one fit, judged against resampling at 72 settings. The estimator was developed on the
  three Friedman tasks, and frozen before it met the other four.
defaults: 2 # as in results/reference
datasets: [friedman, friedman2, friedman3, ishigami, borehole, boston, concrete]
methods: []
splits: {count: 1}
resampling: {repeats: 24}
space: {batch_size: null, epochs: 1000}

sweeps:
  variance:
    methods: [ncl]
    analysis: variance
    grid:
      n_members: [2, 5, 12]
      n_hidden: [2, 5, 12]
      lam: [0, 0.6, 0.9, 1]
      weight_decay: [1e-4, 3e-3]
  training:
    datasets: [friedman]
    methods: [ncl]
    resampling: {checkpoints: 10, estimate_variance: true}
    grid:
      lam: [0, 0.9]
    fixed: {weight_decay: 1e-3}
