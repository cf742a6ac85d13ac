# Adaptation experiment. The target is a simulated 8-beam sensor; the shipped weights were trained on 16 or more.
base: adapt.yaml
target: {kind: simulator, count: 200, first_seed: 600, simulator: {sensor: vlp16, beams: [8, 8]}}
