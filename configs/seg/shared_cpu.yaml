# shared.yaml in 45 minutes on one CPU core, from the backbone of two-class flow weights:
#   python tools/add_semantic_head.py FLOW_WEIGHTS runs/initial.safetensors
#   mink-seg train --cfg configs/seg/shared_cpu.yaml data.0.weight=48 data.0.paste_scans=60 \
#       data.0.dataset.count=1400 data.0.dataset.simulator.hard_fraction=0.4
base: shared.yaml
model: {kind: voxels, embedding_width: null}
start_from: runs/initial.safetensors
sector: 120
paste: 12
mix: 0.3
warp: 0.03
augment: {keep_foreground: 0.04}
train:
  {max_seconds: 2718, batch_size: 3, workers: 0, mixed_precision: false, learning_rate: 4e-3, weight_decay: 0.05,
   warmup_fraction: 0.03, log_every: 100, checkpoint_every: 250}
