# SemanticPOSS's 13 evaluation classes, with CoSMix's mapping of the SynLiDAR IDs.
# The SemanticKITTI IDs are specific to mink-flow. SemanticKITTI has no class for trash cans or cones.
output: semanticposs
classes:
  person: {semanticposs: [4, 5], synlidar: [12, 13, 14, 15], semantickitti: [30, 254]}
  rider: {semanticposs: [6], synlidar: [16, 17], semantickitti: [31, 32, 253, 255]}
  car: {semanticposs: [7], synlidar: [1], semantickitti: [10, 13, 18, 20, 252, 257, 258, 259]}
  trunk: {semanticposs: [8], synlidar: [21], semantickitti: [71]}
  plants: {semanticposs: [9], synlidar: [20], semantickitti: [70]}
  traffic-sign: {semanticposs: [10, 11, 12], synlidar: [23], semantickitti: [81]}
  pole: {semanticposs: [13], synlidar: [24], semantickitti: [80]}
  trashcan: {semanticposs: [14], synlidar: [27]}
  building: {semanticposs: [15], synlidar: [18], semantickitti: [50]}
  cone-stone: {semanticposs: [16], synlidar: [25]}
  fence: {semanticposs: [17], synlidar: [26], semantickitti: [51]}
  bike: {semanticposs: [21], synlidar: [5], semantickitti: [11, 15]}
  ground: {semanticposs: [22], synlidar: [8], semantickitti: [40, 44, 48, 49, 60, 72]}
ignored:
  semanticposs: [0, 1, 2, 3, 18, 19, 20]
  synlidar: [0, 2, 3, 4, 6, 7, 9, 10, 11, 19, 22, 28, 29, 30, 31, 32]
  semantickitti: [0, 1, 16, 52, 99, 256]
foreground: [person, rider, car, bike]
