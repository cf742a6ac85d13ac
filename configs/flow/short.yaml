# Baseline of the short_* ablations: 500 steps on a pool of 120 simulated pairs, with the frozen segmenter of `sim`.
base: sim.yaml
segmenter: sim
validation: null
mask_noise: 0
train: {steps: 500, reuse: 120, workers: 0, log_every: 100}
