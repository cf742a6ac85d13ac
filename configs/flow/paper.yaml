# The network and setup of Dong et al. (CVPR 2022). Sequence 08 is in the training set, so do not evaluate these weights on it.
data:
  - dataset: {kind: semantickitti, root: data/semantickitti, sequences: [00, 01, 02, 04, 06, 07, 08, 09, 10]}
crop: {preset: paper}
validation: {kind: preprocessed, name: lidar_kitti, root: data/lidar_kitti}
protocol: {preset: paper}
augment: {turn: false, scale: 0, thin: 0, remove_ground: 0, narrow: 0}
segmenter: weak
freeze_segmenter: true
model:
  architecture: paper
  descriptor_width: 128
  hidden_width: 128
  ego_motion: learned
  ground_clearance: null
  clusters: {foreground_threshold: 0.5, unexplained: false, height_scale: 1, scrap_reach: 0, dbscan: scikit-learn}
  initial_flow: mean
  max_speed: 100  # m/s, which is 10 m between scans at 10 Hz
  iterations: 5
  decide_static: false
losses: {ego: 1, chamfer: 0.5, rigid: 1, supervised: 0, match: 0}
train: {steps: 100000, batch_size: 2, learning_rate: 1e-3, workers: 2, validate_every: 5000, checkpoint_every: 1000}
