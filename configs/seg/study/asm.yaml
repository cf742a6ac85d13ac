# Our variant of ASM alone: the mask and the discriminator. keep_rate is fixed because the target scans occupy more
# voxels than the source scans, so the measured keep rate would let the mask drop almost nothing.
base: full.yaml
adapt: {keep_rate: 0.7, match_sensor: false, teacher: false, mixing: false}
