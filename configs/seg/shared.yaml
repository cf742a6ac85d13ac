# Trains the network that segmentation and scene flow share, from scratch, on a GPU with 16 CPU cores.
# `mink-flow label` writes data/labeled. shared_cpu.yaml is a shorter recipe for one CPU core.
classes: semantickitti19
model: {kind: voxels, extra_features: [roughness]}
data:
  - weight: 42
    paste_scans: 80
    dataset: {kind: simulator, count: 6000, first_seed: 100000, simulator: {sensor_frame: true, hard_fraction: 0.3}}
  - weight: 28
    paste_scans: 35
    dataset: {kind: semantickitti, root: data/semantickitti, sequences: [00, 01, 02, 04, 06, 07, 09]}
  - weight: 6
    dataset: {kind: folder, root: data/pandaset_003/scans, labels: data/pandaset_003/labels, steps: []}
  - weight: 2
    dataset: {kind: av2, root: data/av2, logs: [adcf7d18]}
  - weight: 9
    paste_scans: 28
    dataset: {kind: folder, root: data/labeled/kitti_0009a/scans, labels: data/labeled/kitti_0009a/labels, steps: []}
  - weight: 4
    paste_scans: 12
    dataset: {kind: folder, root: data/labeled/kitti_0001/scans, labels: data/labeled/kitti_0001/labels, steps: []}
  - weight: 4
    paste_scans: 16
    dataset: {kind: folder, root: data/labeled/kitti_0002/scans, labels: data/labeled/kitti_0002/labels, steps: []}
  - weight: 2
    paste_scans: 0
    dataset: {kind: folder, root: data/labeled/kitti360/scans, labels: data/labeled/kitti360/labels, steps: []}
  - weight: 3
    paste_scans: 0
    dataset: {kind: folder, root: data/labeled/lisa_junction/scans, labels: data/labeled/lisa_junction/labels, steps: []}
validation: {dataset: {kind: semantickitti, root: data/semantickitti, sequences: [08]}}
scoring: {min_points: 500}
cache_scans: true
paste: 28
paste_weights:
  {person: 4, bicyclist: 1, rider: 0.7, motorcyclist: 0.5, bicycle: 1, motorcycle: 0.7, truck: 1, other-vehicle: 0.7,
   car: 0.7, pole: 1.5, trunk: 1.5, traffic-sign: 0.7, vegetation: 2.5, fence: 0.3, ignored_background: 1.5}
mix: 0.5
warp: 0.05
augment:
  {scale: 0.1, thin: 0.25, few_rings: 0.08, remove_ground: 0.03, narrow: 0.05, airborne_returns: 0.05,
   multiple_returns: 0.05, keep_foreground: 0.03}
foreground_loss: 0.5
train:
  {steps: 1000000, max_seconds: 480, batch_size: 14, workers: 15, mixed_precision: true, learning_rate: 6e-3,
   weight_decay: 0.1, validate_every: 1000000, log_every: 200, checkpoint_every: 1000}
