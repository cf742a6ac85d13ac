# Ablation: uniform voxel dropout at the keep rate of asm.yaml.
base: asm.yaml
adapt: {mask: random, alignment_weight: 0}
