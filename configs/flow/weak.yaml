# The recipe of the shipped `weak` weights: trains the cost layer and the updates from initialization on real drives,
# without flow labels, boxes, poses or simulated pairs. The segmenter is pretrained and frozen.
data:
  - weight: 3
    dataset: {kind: folder, root: data/sequences/kitti_0009a/scans, times: data/sequences/kitti_0009a/times.txt, steps: [1, 2]}
  - {weight: 1.5, dataset: {kind: folder, root: data/sequences/kitti_0001/scans, dt: 0.1, steps: [1, 2]}}
  - {weight: 1, dataset: {kind: folder, root: data/sequences/kitti_0002/scans, dt: 0.1, steps: [1, 2]}}
  - {weight: 1, dataset: {kind: folder, root: data/sequences/kitti360/scans, dt: 0.1, steps: [1, 2]}}
  - {weight: 1.5, dataset: {kind: folder, root: data/sequences/lisa_junction/scans, dt: 0.1, steps: [1, 2]}}
segmenter: weak  # Only its segmenter is read: that of the `default` weights of release 0.2.0.
freeze_segmenter: true
cache_clusters: true
pseudo_labels: {held_out_pairs: 4}
displace_clusters: 0.5
objects_per_pair: 24
mask_noise: 3
ego_motion_noise: 0.03
augment: {thin: 0.4, few_rings: 0.05, remove_ground: 0.1, narrow: 0.1}
losses: {ego: 0, chamfer: 0, rigid: 0}
train: {steps: 2500, batch_size: 2, reuse: 550, learning_rate: 4e-3, validate_every: 2500, log_every: 100}
