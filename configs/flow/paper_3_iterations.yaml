# Ablation from Table 3 of the supplement: three error-aware refinement iterations.
base: paper.yaml
model: {iterations: 3}
