# SemanticKITTI's 19 scored classes, with SynLiDAR's ids as CoSMix maps them: the ASM supplement's Table B.
# The Argoverse 2 cuboid categories are specific to mink-flow, and cover only the foreground classes.
output: semantickitti
classes:
  car: {semantickitti: [10, 252], synlidar: [1], av2: [19]}
  bicycle: {semantickitti: [11], synlidar: [5], av2: [3]}
  motorcycle: {semantickitti: [15], synlidar: [6], av2: [14]}
  truck: {semantickitti: [18, 258], synlidar: [3], av2: [6, 25, 26]}
  other-vehicle: {semantickitti: [20, 13, 16, 256, 257, 259], synlidar: [7, 4], av2: [2, 7, 11, 18, 20, 27]}
  person: {semantickitti: [30, 254], synlidar: [12, 13, 14], av2: [16, 17]}
  bicyclist: {semantickitti: [31, 253], synlidar: [16], av2: [4]}
  motorcyclist: {semantickitti: [32, 255], synlidar: [17], av2: [15]}
  road: {semantickitti: [40, 60], synlidar: [8]}
  parking: {semantickitti: [44], synlidar: [10]}
  sidewalk: {semantickitti: [48], synlidar: [9]}
  other-ground: {semantickitti: [49], synlidar: [11]}
  building: {semantickitti: [50], synlidar: [18]}
  fence: {semantickitti: [51], synlidar: [26]}
  vegetation: {semantickitti: [70], synlidar: [20]}
  trunk: {semantickitti: [71], synlidar: [21]}
  terrain: {semantickitti: [72], synlidar: [22]}
  pole: {semantickitti: [80], synlidar: [24]}
  traffic-sign: {semantickitti: [81], synlidar: [23]}
ignored:
  semantickitti: [0, 1, 52, 99]
  synlidar: [0, 2, 15, 19, 25, 27, 28, 29, 30, 31, 32]
  av2: [0, 1, 5, 8, 9, 10, 12, 13, 21, 22, 23, 24, 28, 29, 30]
foreground: [car, bicycle, motorcycle, truck, other-vehicle, person, bicyclist, motorcyclist]
ignored_background:
  semantickitti: [1, 52, 99]  # Outliers such as rain, other structures and other objects.
  av2: [0, 5, 8, 9, 13, 21, 22]
