"""The `builtin` engine, which needs no compiler: Numba on the CPU, and Triton on CUDA."""
