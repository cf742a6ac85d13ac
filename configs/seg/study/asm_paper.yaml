# Algorithm 1 of the ASM supplement as written: masked cells are set to zero, and there is no keep-rate penalty, no
# AdaptSeg loss and no stop-gradient. The supplement gives no loss weight; 0.001 is that of DGT-ST's ADVENT baseline.
base: asm.yaml
adapt: {mask: paper, anchor_weight: 0, alignment_weight: 0, adversarial_weight: 0.001}
