# Our variant of ASM alone, on a target that benchmarks/planted_rule.py generates. Rotation augmentation is disabled,
# because voxelizing a rotated scan would refill the dropped voxels.
base: warm_start.yaml
model:
  kind: voxels
  backbone: {down_widths: [16, 16], down_blocks: [1, 1], up_widths: [16, 16], up_blocks: [0, 0], output_widths: []}
data:
  - dataset:
      kind: simulator
      count: 900
      first_seed: 1000
      cache: runs/simulated
      simulator: {sensor: hdl64, columns: [2083, 2083], sensor_frame: true, missing_returns: false}
augment: {turn: false, scale: 0, thin: 0}
adapt: {match_sensor: false, teacher: false, mixing: false}
train: {steps: 500, batch_size: 2, learning_rate: 4e-3}
