# Ablation from Table 1 of the supplement: no rigidity loss.
base: paper.yaml
losses: {rigid: 0}
