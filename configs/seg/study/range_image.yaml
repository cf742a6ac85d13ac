# The warm start of the SalsaNext-style network. Thinning is disabled, so that the source images have no ray drop.
base: warm_start.yaml
model: {kind: range_image, columns: 1024}
augment: {thin: 0, remove_ground: 0, narrow: 0}
