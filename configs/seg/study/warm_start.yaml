# Trains the initial weights of the study on a simulated 64-beam sensor without ray drop, as in SynLiDAR.
classes: semantickitti19
data:
  - dataset:
      kind: simulator
      count: 1200
      first_seed: 1000
      cache: runs/simulated
      simulator: {sensor: hdl64, columns: [2083, 2083], sensor_frame: true, missing_returns: false}
validation: {dataset: {kind: semantickitti, root: data/semantickitti, sequences: [08]}}
scoring: {min_points: 500}
sector: 120
train: {steps: 3000, batch_size: 4, learning_rate: 6e-3, validate_every: 1000, log_every: 100}
