# Ablation: only the paper's weakly supervised losses.
base: short.yaml
losses: {supervised: 0}
train: {batch_size: 1}
