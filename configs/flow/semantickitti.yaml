# The recommended configuration: fine-tunes the shipped weights on uncropped SemanticKITTI scans.
# Its labels give no flow for dynamic objects, so simulated pairs are mixed in to supervise them.
start_from: default
data:
  - dataset: {kind: semantickitti, root: data/semantickitti, sequences: [00, 01, 02, 03, 04, 05, 06, 07, 09, 10]}
  - dataset: {kind: simulator, count: 100000, first_seed: 1000}
validation: {kind: semantickitti, root: data/semantickitti, sequences: [08]}
protocol: {every: 40}
mask_noise: 2
train: {steps: 20000, batch_size: 4, learning_rate: 5e-4, workers: 4, validate_every: 2000, checkpoint_every: 500}
