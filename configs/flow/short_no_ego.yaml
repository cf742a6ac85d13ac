# Ablation: weak supervision without the ego-motion loss.
base: short_weak.yaml
losses: {ego: 0}
