# The ASM supplement's Table A. GTA-LiDAR has no cyclists.
output: squeezeseg
classes:
  background: {squeezeseg: [0]}
  car: {squeezeseg: [1]}
  pedestrian: {squeezeseg: [2]}
ignored:
  squeezeseg: [3]
foreground: [car, pedestrian]
