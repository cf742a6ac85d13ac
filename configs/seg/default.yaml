# Trains the shipped weights: fine-tunes study/warm_start.yaml on real labels and on all simulated sensors.
classes: semantickitti19
start_from: runs/warm_start-001/weights.safetensors
data:
  - {weight: 5, dataset: {kind: semantickitti, root: data/semantickitti, sequences: [00, 01, 02, 04, 06, 07, 09]}}
  - {weight: 5, dataset: {kind: simulator, count: 100000, first_seed: 100000}}
validation: {dataset: {kind: semantickitti, root: data/semantickitti, sequences: [08]}}
scoring: {min_points: 500}
sector: 120
augment: {scale: 0.1, thin: 0.25}
train: {steps: 3000, batch_size: 4, learning_rate: 4e-3, weight_decay: 0.05, validate_every: 3000, log_every: 100}
