# Ablation from Table 1 of the supplement: no Chamfer loss.
base: paper.yaml
losses: {chamfer: 0}
