# Adaptation from SynLiDAR to SemanticKITTI, with 19 classes, for three epochs as in CoSMix.
base: synlidar_kitti19.yaml
start_from: runs/synlidar_kitti19-001/weights.safetensors
adapt: {teacher_decay: 0.999}
train: {steps: 30000, batch_size: 2, learning_rate: 5e-4, validate_every: 1000}
