# Stage 3 of the foreground segmentation network in the shipped `default` flow weights: adds copy-paste augmentation.
base: background_real.yaml
start_from: runs/background_real-001/weights.safetensors
paste: 40
train: {learning_rate: 2e-3, seed: 2}
