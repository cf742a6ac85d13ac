# Adaptation from GTA-LiDAR to KITTI with Algorithm 1 of the ASM supplement as written, as in study/asm_paper.yaml.
base: gta_kitti_adapt.yaml
adapt: {mask: paper, anchor_weight: 0, alignment_weight: 0, adversarial_weight: 0.001}
