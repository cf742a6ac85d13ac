# Held-out simulated pairs, for `mink-flow eval`. Training uses seeds from 1000 up.
validation: {kind: simulator, count: 200, first_seed: 500}
protocol: {classes: semantickitti}
