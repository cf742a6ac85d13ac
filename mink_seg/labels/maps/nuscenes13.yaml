# The ASM supplement's Table D. It prints SynLiDAR's trunk (21) as truck; here it is vegetation.
# The SemanticKITTI IDs are specific to mink-flow, and follow the table's SynLiDAR column.
output: nuscenes
classes:
  bicycle: {nuscenes: [14], synlidar: [5, 16], semantickitti: [11, 31, 253]}
  bus: {nuscenes: [16, 15], synlidar: [4], semantickitti: [13, 257]}
  car: {nuscenes: [17], synlidar: [1], semantickitti: [10, 252]}
  other-vehicle: {nuscenes: [18, 19, 20, 22], synlidar: [7], semantickitti: [20, 16, 256, 259]}
  motorcycle: {nuscenes: [21], synlidar: [6, 17], semantickitti: [15, 32, 255]}
  pedestrian: {nuscenes: [2, 3, 4, 6], synlidar: [12, 13, 14, 15], semantickitti: [30, 254]}
  truck: {nuscenes: [23], synlidar: [3, 2], semantickitti: [18, 258]}
  road: {nuscenes: [24], synlidar: [8], semantickitti: [40, 60]}
  other-ground: {nuscenes: [25], synlidar: [11, 10], semantickitti: [49, 44]}
  sidewalk: {nuscenes: [26], synlidar: [9], semantickitti: [48]}
  terrain: {nuscenes: [27], synlidar: [22], semantickitti: [72]}
  manmade: {nuscenes: [28, 9, 12], synlidar: [18, 19, 23, 24, 25, 26, 27, 28, 31], semantickitti: [50, 51, 52, 80, 81]}
  vegetation: {nuscenes: [30], synlidar: [20, 21], semantickitti: [70, 71]}
ignored:
  nuscenes: [0, 1, 5, 7, 8, 10, 11, 13, 29, 31]
  synlidar: [0, 29, 30, 32]
  semantickitti: [0, 1, 99]
foreground: [bicycle, bus, car, other-vehicle, motorcycle, pedestrian, truck]
