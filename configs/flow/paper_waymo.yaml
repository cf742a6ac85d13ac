# The paper's setup on the first 199 training segments of Waymo Open.
base: paper.yaml
data:
  - dataset: {kind: waymo, root: data/waymo/training, first: 199}
