# Ablation from Table 3 of the supplement: five iterations that recompute the cost volume.
base: paper.yaml
model: {updates: cost_volume}
