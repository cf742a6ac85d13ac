# The baseline: further training on the simulator. The other methods of the study inherit these settings.
base: warm_start.yaml
start_from: runs/warm_start-001/weights.safetensors
train: {steps: 1000, batch_size: 3, learning_rate: 1.5e-3, log_every: 50}
