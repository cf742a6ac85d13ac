# Adaptation from SynLiDAR to nuScenes, with 13 classes.
base: synlidar_nuscenes.yaml
start_from: runs/synlidar_nuscenes-001/weights.safetensors
adapt: {teacher_decay: 0.999}
train: {steps: 30000, batch_size: 2, learning_rate: 5e-4, validate_every: 1000}
