# Ablation from Table 4 of the supplement: ground-truth foreground masks.
base: paper.yaml
masks: true
protocol: {preset: paper, masks: true}
