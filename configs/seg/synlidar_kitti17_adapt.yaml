# Adaptation from SynLiDAR to SemanticKITTI, with 17 classes.
base: synlidar_kitti17.yaml
start_from: runs/synlidar_kitti17-001/weights.safetensors
adapt: {teacher_decay: 0.999}
train: {steps: 30000, batch_size: 2, learning_rate: 5e-4, validate_every: 1000}
