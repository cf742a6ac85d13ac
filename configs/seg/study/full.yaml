# All methods: sensor matching, our variant of ASM, the mean teacher and scan mixing.
base: source_only.yaml
target: {kind: semantickitti, root: data/semantickitti, sequences: [00, 01, 02, 04, 06, 07, 09]}
