# Ablation: refinement iterations that recompute the cost volume.
base: short.yaml
model: {updates: cost_volume}
