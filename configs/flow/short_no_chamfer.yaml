# Ablation: weak supervision without the Chamfer loss.
base: short_weak.yaml
losses: {chamfer: 0}
