# Source-only training on SynLiDAR, with the 17 classes of Table C of the ASM supplement.
base: synlidar_kitti19.yaml
classes: semantickitti17
