# Source-only training on SynLiDAR in CoSMix's setting (Table B of the ASM supplement): 19 classes, 5 cm voxels and
# its MinkUNet. Needs a GPU.
classes: semantickitti19
data:
  - dataset: {kind: synlidar, root: data/synlidar}
target: {kind: semantickitti, root: data/semantickitti, sequences: [00, 01, 02, 03, 04, 05, 06, 07, 09, 10]}
validation: {dataset: {kind: semantickitti, root: data/semantickitti, sequences: [08]}}
model:
  kind: voxels
  voxel_size: 0.05
  embedding_width: 32
  backbone:
    stem_width: 32
    stem_kernel: 5
    down_widths: [32, 64, 128, 256]
    down_blocks: [2, 2, 2, 2]
    up_widths: [256, 128, 96, 96]
    up_blocks: [2, 2, 2, 2]
    output_widths: []
augment: {thin: 0}
# Ten epochs over the 19,840 scans of SynLiDAR's subset, as in CoSMix.
train: {steps: 50000, batch_size: 4, learning_rate: 2e-3, workers: 8, validate_every: 50000, checkpoint_every: 1000}
