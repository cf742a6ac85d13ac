# Trains the whole network from scratch on small simulated scans. Needs no download.
data:
  - dataset:
      kind: simulator
      count: 1000
      first_seed: 1000
      simulator: &small {beams: [32, 32], columns: [512, 512], rate_hz: [10, 10], max_range: [40, 40], sensor: hdl32}
validation: {kind: simulator, count: 12, simulator: *small}
objects_per_pair: 16
augment: {thin: 0, remove_ground: 0, narrow: 0}
train: {steps: 400, learning_rate: 4e-3, validate_every: 200, log_every: 50}
