# Stage 1 of the shipped foreground segmentation network: training on simulated scans only.
data:
  - dataset: {kind: simulator, count: 100000, first_seed: 1000}
validation: {kind: simulator, count: 16}
train: {steps: 2000, batch_size: 2, learning_rate: 4e-3, validate_every: 500, log_every: 100}
