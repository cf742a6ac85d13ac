# Foreground segmentation. The IDs are those of `Scan.foreground`, which every labeled data set has.
output: foreground
classes:
  background: {foreground: [0]}
  foreground: {foreground: [1]}
foreground: [foreground]
