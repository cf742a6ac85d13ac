# Ablation: weak supervision without the rigidity loss.
base: short_weak.yaml
losses: {rigid: 0}
