# The coarse nuScenes labels of PCLSegmentation (ika, RWTH Aachen). Barriers and cones map to manmade, as in Table D.
output: nuscenes_coarse
classes:
  road: {nuscenes_coarse: [0], semantickitti: [40, 44, 60]}
  sidewalk: {nuscenes_coarse: [1], semantickitti: [48, 49]}
  manmade: {nuscenes_coarse: [2, 3], semantickitti: [50, 51, 52, 80, 81, 99]}
  vegetation: {nuscenes_coarse: [4], semantickitti: [70, 71, 72]}
  person: {nuscenes_coarse: [5], semantickitti: [30, 254]}
  two-wheeler: {nuscenes_coarse: [6], semantickitti: [11, 15, 31, 32, 253, 255]}
  car: {nuscenes_coarse: [7], semantickitti: [10, 252]}
  truck: {nuscenes_coarse: [8], semantickitti: [18, 16, 20, 256, 258, 259]}
  bus: {nuscenes_coarse: [9], semantickitti: [13, 257]}
ignored:
  nuscenes_coarse: [10]
  semantickitti: [0, 1]
foreground: [person, two-wheeler, car, truck, bus]
