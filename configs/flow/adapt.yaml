# Adapts the shipped segmenter and updates to a directory or bag of your own scans, without labels or poses.
# The run exports the initial weights unless it lowers the label-free error on held-out scans.
data:
  - dataset: {kind: simulator, count: 100000, first_seed: 1000, simulator: {sensor_frame: true}}
target: {kind: folder, root: data/scans}
updates: {pseudo_labels: {max_scans: 300}}
train: {steps: 300, batch_size: 2, learning_rate: 5e-4, log_every: 50, validate_every: 100}
