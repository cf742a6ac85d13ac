# The recipe of the shipped `sim` weights: trains flow refinement on the frozen segmenter of
# configs/seg/background_sim.yaml.
data:
  - dataset: {kind: simulator, count: 100000, first_seed: 200000}
validation: {kind: simulator, count: 24}
segmenter: runs/background_sim-001/weights.safetensors
freeze_segmenter: true
objects_per_pair: 20
mask_noise: 3
augment: {thin: 0.15, remove_ground: 0.05, narrow: 0.05}
train: {steps: 7000, batch_size: 2, workers: 2, learning_rate: 4e-3, validate_every: 1750, log_every: 250}
