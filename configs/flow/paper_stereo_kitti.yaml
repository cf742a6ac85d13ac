# Table 2 of the supplement: trained on SemanticKITTI, and scored on stereoKITTI with ground.
# The training is that of paper.yaml, so `mink-flow eval` takes the weights of either.
base: paper.yaml
validation: {kind: preprocessed, name: stereo_kitti, root: data/stereo_kitti}
