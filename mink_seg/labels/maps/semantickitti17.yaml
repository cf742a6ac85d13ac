# The ASM supplement's Table C. It prints moving-motorcyclist (255) as road; here it is a motorcycle, like 32.
output: semantickitti
classes:
  car: {semantickitti: [10, 252], synlidar: [1]}
  bicycle: {semantickitti: [11], synlidar: [5]}
  motorcycle: {semantickitti: [15, 32, 255], synlidar: [6, 17]}
  truck: {semantickitti: [18, 258], synlidar: [3, 2]}
  other-vehicle: {semantickitti: [20, 13, 16, 256, 257, 259], synlidar: [7, 4]}
  person: {semantickitti: [30, 254], synlidar: [12, 13, 14, 15]}
  bicyclist: {semantickitti: [31, 253], synlidar: [16]}
  road: {semantickitti: [40, 60], synlidar: [8]}
  parking: {semantickitti: [44, 49], synlidar: [10, 11]}
  sidewalk: {semantickitti: [48], synlidar: [9]}
  building: {semantickitti: [50], synlidar: [18]}
  fence: {semantickitti: [51], synlidar: [26]}
  vegetation: {semantickitti: [70], synlidar: [20]}
  trunk: {semantickitti: [71], synlidar: [21]}
  terrain: {semantickitti: [72], synlidar: [22]}
  pole: {semantickitti: [80], synlidar: [24]}
  traffic-sign: {semantickitti: [81], synlidar: [23]}
ignored:
  semantickitti: [0, 1, 52, 99]
  synlidar: [0, 19, 25, 27, 28, 29, 30, 31, 32]
foreground: [car, bicycle, motorcycle, truck, other-vehicle, person, bicyclist]
