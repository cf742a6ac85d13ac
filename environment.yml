# The requirements of a CUDA build with tools/install_minkowski.py, and the compilers of the GPU kernels.
# cuda-version and numba-cuda's extra must match torch's CUDA version; docker/create_environment.sh changes all three.
name: mink-flow
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - cuda-version=12.8
  - cuda-nvcc
  - gxx=12
  - openblas
  - pip:
      - torch==2.9.1
      - triton
      - numba-cuda[cu12]>=0.30
      - numpy
      - open3d
