# Ablation from Table 3 of the supplement: three iterations that recompute the cost volume.
base: paper.yaml
model: {updates: cost_volume, iterations: 3}
