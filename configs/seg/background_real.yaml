# Stage 2 of the shipped foreground segmentation network: fine-tuning on simulated and real scans.
start_from: runs/background_sim-001/weights.safetensors
data:
  - {weight: 6, dataset: {kind: simulator, count: 100000, first_seed: 100000}}
  - {weight: 2.5, dataset: {kind: semantickitti, root: data/semantickitti, sequences: [00, 01, 02, 04, 06, 07, 09]}}
  - {weight: 0.7, dataset: {kind: av2, root: data/av2, logs: [adcf7d18]}}
  - weight: 1.3
    dataset: {kind: folder, root: data/nuscenes/coarse-labels, foreground_labels: [5, 6, 7, 8, 9], ignore_labels: [10]}
validation: {kind: semantickitti, root: data/semantickitti, sequences: [08]}
train: {steps: 2500, batch_size: 2, learning_rate: 3e-3, seed: 1, validate_every: 500, log_every: 100}
