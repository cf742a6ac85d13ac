# Adaptation from the simulator to a directory or bag of unlabeled scans. Set target.root to its path.
classes: semantickitti19
start_from: default
data:
  - dataset: {kind: simulator, count: 100000, first_seed: 1000, simulator: {sensor_frame: true}}
target: {kind: folder, root: data/scans}
sector: 120
augment: {thin: 0}
train: {steps: 500, batch_size: 3, learning_rate: 1e-3, log_every: 50, runs_folder: runs/seg}
