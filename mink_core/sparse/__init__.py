"""Coordinate maps and their engines: `builtin` (Numba on the CPU, Triton on CUDA) and MinkowskiEngine."""
