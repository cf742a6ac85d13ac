# Argoverse 2's scene flow protocol, for `mink-flow eval`: every fifth pair of each log.
validation: {kind: av2, root: data/av2, split: val}
protocol: argoverse2
