# Fine-tunes the shipped cost layer and updates on a directory of your own consecutive scans, without labels or poses.
# The run exports the initial weights unless it lowers the label-free error on held-out scans.
start_from: default
freeze_segmenter: true
cache_clusters: true
data:
  - dataset: {kind: folder, root: data/scans}
pseudo_labels: {max_scans: 300}
augment: {thin: 0, remove_ground: 0, narrow: 0}
losses: {ego: 0, chamfer: 0, rigid: 0}
train: {steps: 200, batch_size: 2, reuse: 60, learning_rate: 5e-4, validate_every: 100, log_every: 50}
