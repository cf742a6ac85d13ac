# Trains from random initialization on small simulated scans. Needs no download.
classes: semantickitti19
data:
  - dataset:
      kind: simulator
      count: 200
      first_seed: 1000
      simulator: {sensor: hdl32, columns: [720, 720], max_range: [40, 40], sensor_frame: true, missing_returns: false}
validation:
  dataset: &other_sensor
    kind: simulator
    count: 8
    simulator: {sensor: vlp16, columns: [600, 600], max_range: [40, 40], sensor_frame: true}
target: {<<: *other_sensor, count: 100, first_seed: 2000}
scoring: {min_points: 100}
augment: {thin: 0}
train: {steps: 400, batch_size: 2, learning_rate: 6e-3, validate_every: 200, log_every: 50, runs_folder: runs/seg}
