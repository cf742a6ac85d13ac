# The recipe of the shipped `default` weights: fine-tunes the cost layer and the updates on hard scenes, with the frozen
# network of configs/seg/shared_cpu.yaml. The shipped run started from the `default` weights of release 0.2.0,
# with model.max_speed=70, which today's `default` weights store.
start_from: default
segmenter: runs/shared_cpu-001/weights.safetensors
freeze_segmenter: true
cache_clusters: true
data:
  - weight: 7
    dataset:
      {kind: simulator, count: 100000, first_seed: 400000,
       simulator: {hard_fraction: 0.35, rate_hz: [5, 12], columns: [512, 1800]}}
  - weight: 0.5
    dataset:
      {kind: simulator, count: 100000, first_seed: 500000, simulator: {scene: motorway, traffic: fast, rate_hz: [10, 10]}}
  - {weight: 0.5, dataset: {kind: simulator, count: 100000, first_seed: 600000, simulator: {rate_hz: [2, 5]}}}
  - {weight: 0.7, dataset: {kind: semantickitti, root: data/semantickitti, sequences: [00, 01, 02, 04, 06, 07, 09]}}
  - {weight: 1.3, dataset: {kind: tracked_boxes, root: data/sequences, sequences: [kitti_0009a]}}
validation: {kind: simulator, count: 24}
objects_per_pair: 20
displace_clusters: 0.15
mask_noise: 3
ego_motion_noise: 0.03
true_ego_motion_fraction: 1
augment: {thin: 0.15, remove_ground: 0.05, narrow: 0.05, set_in_motion: 0.3, airborne_returns: 0.03, keep_foreground: 0.03}
losses: {ego: 0, chamfer: 0, rigid: 0}
train: {steps: 3067, reuse: 800, batch_size: 2, learning_rate: 1.5e-3, seed: 2, validate_every: 3067, log_every: 100}
