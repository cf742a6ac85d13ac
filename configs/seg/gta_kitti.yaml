# Source-only SqueezeSegV2 on GTA-LiDAR, on range images of the front 90 degrees (Table A of the ASM supplement).
classes: squeezeseg
data:
  - dataset: {kind: squeezeseg, root: data/gta_lidar}
target: {kind: squeezeseg, root: data/squeezeseg/lidar_2d, split: data/squeezeseg/ImageSet/train.txt}
validation: {dataset: {kind: squeezeseg, root: data/squeezeseg/lidar_2d, split: data/squeezeseg/ImageSet/val.txt}}
scoring: {leave_out: [background]}
model: {kind: squeezeseg_v2}
augment: {turn: false, scale: 0, thin: 0}
train: {steps: 30000, batch_size: 16, learning_rate: 4e-3, workers: 8, validate_every: 30000, checkpoint_every: 1000}
