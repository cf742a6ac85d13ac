# Adaptation from GTA-LiDAR to KITTI with our variant of ASM alone. gta_kitti_adapt_paper.yaml is the published one.
base: gta_kitti.yaml
start_from: runs/gta_kitti-001/weights.safetensors
adapt: {match_sensor: false, teacher: false, mixing: false}
train: {steps: 20000, learning_rate: 1e-3, validate_every: 1000}
