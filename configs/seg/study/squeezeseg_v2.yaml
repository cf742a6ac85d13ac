# The warm start of SqueezeSegV2.
base: range_image.yaml
model: {kind: squeezeseg_v2, columns: 1024}
