# All methods, with a 32-beam target sensor. Evaluate with `mink-seg eval` and classes=nuscenes_coarse.
base: full.yaml
target: &drive {kind: folder, root: data/nuscenes/coarse-labels}
adapt: {additional_targets: []}
validation: {dataset: *drive, numbering: nuscenes_coarse}
train: {steps: 250}
