# Adapts the quick start's weights to its `target`: a simulated sensor with half the beams and with ray drop.
base: quickstart.yaml
start_from: runs/seg/quickstart-001/weights.safetensors
train: {steps: 150, learning_rate: 2e-3}
