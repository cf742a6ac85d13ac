# The supervised upper bound: training on the target scans with their labels.
base: source_only.yaml
data:
  - dataset: {kind: semantickitti, root: data/semantickitti, sequences: [00, 01, 02, 04, 06, 07, 09]}
