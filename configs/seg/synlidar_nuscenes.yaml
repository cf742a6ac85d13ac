# Source-only training on SynLiDAR, with the 13 classes of Table D of the ASM supplement.
# The `scenes` lists are the nuScenes mini split. For the full data set, list the devkit's train and val scenes.
base: synlidar_kitti19.yaml
classes: nuscenes13
target:
  kind: nuscenes
  root: data/nuscenes
  scenes: [scene-0061, scene-0553, scene-0655, scene-0757, scene-0796, scene-1077, scene-1094, scene-1100]
validation: {dataset: {kind: nuscenes, root: data/nuscenes, scenes: [scene-0103, scene-0916]}}
