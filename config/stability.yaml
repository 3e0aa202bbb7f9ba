description: >-
  Where training diverges, as λ goes from well below 0 to past M/(M − 1). SGD and Adam keep one
  learning rate throughout, so that the step-size limit is well defined.
defaults: 2 # as in results/reference
datasets:
  friedman: {n_train: 200, n_test: 200}
methods: []
splits: {count: 3}
resampling: {repeats: 0}
space: {n_hidden: 4, epochs: 3000, batch_size: null, schedule: constant}

sweeps:
  ncl:
    methods: [ncl]
    analysis: stability
    splits: all
    fixed: &rate {learning_rate: 0.05}
    grid:
      <<: &settings
        n_members: [2, 4, 8, 16, 32]
        optimizer: [sgd, adam]
        weight_decay: [0, 0.01]
      lam: [-64, -42, -36, -32, -16, -8, -4, -1, 0, 0.9, 1, 1.002, 1.01, 1.03, 1.07, 1.15, 1.35, 2.1]
  pairwise:
    methods: [pairwise]
    analysis: stability
    splits: all
    fixed: *rate
    grid:
      <<: *settings
      lam: [-1.2, -0.9, -0.4, -0.3, -0.17, -0.12, -0.08, -0.06, -0.04, -0.03, 0, 0.25, 0.5, 0.75, 1,
        1.01, 1.03, 1.15, 2.1]
  rosen:
    methods: [rosen]
    analysis: stability
    splits: all
    fixed: *rate
    grid:
      <<: *settings
      lam: [-4, -1, -0.3, -0.1, 0, 1, 2, 2.1, 2.3, 3, 6]
  # SGD's largest stable rate at λ = 0 predicts its limits on λ.
  rate:
    methods: [ncl]
    analysis: stability
    splits: all
    fixed: {lam: 0, optimizer: sgd}
    grid:
      n_members: [2, 4, 8, 16, 32]
      weight_decay: [0, 0.01]
      learning_rate: [0.2, 0.5, 1, 1.5, 1.7, 1.9, 2.1, 2.5]
