# Ablation: the discriminator without the mask (AdaptSeg).
base: asm.yaml
adapt: {mask: none}
