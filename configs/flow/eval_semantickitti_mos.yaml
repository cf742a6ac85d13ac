# Moving-object IoU on the validation sequence of the SemanticKITTI-MOS benchmark, for `mink-flow eval`.
validation: {kind: semantickitti, root: data/semantickitti, sequences: [08]}
protocol: semantickitti_mos
