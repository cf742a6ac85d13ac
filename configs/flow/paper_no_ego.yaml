# Ablation from Table 1 of the supplement: no ego-motion loss.
base: paper.yaml
losses: {ego: 0}
