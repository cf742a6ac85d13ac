# mink-flow on MinkowskiEngine with CUDA. Building needs no GPU. See docs/docker.md.
FROM mambaorg/micromamba:2.3.2 AS micromamba

FROM debian:12-slim

# Open3D's system libraries, and Mesa for software rendering of its window.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        ca-certificates libegl1 libgl1 libgl1-mesa-dri libgomp1 libidn2-0 libusb-1.0-0 libx11-6 \
    && rm -r /var/lib/apt/lists/*

COPY --from=micromamba /bin/micromamba /usr/local/bin/
ENV PATH=/opt/env/bin:$PATH PIP_NO_CACHE_DIR=1
WORKDIR /workspace

ARG CUDA=12
COPY environment.yml ./
COPY docker docker
RUN docker/create_environment.sh "$CUDA" /opt/env

# MinkowskiEngine compiles before the package is copied, so that source changes do not invalidate this layer.
ARG TORCH_CUDA_ARCH_LIST
ARG MAX_JOBS
COPY tools/install_minkowski.py tools/
COPY tools/minkowski_build tools/minkowski_build
RUN python tools/install_minkowski.py

# A `docker run --user` id has no passwd entry, so set USER and HOME, and make both directories world-writable.
COPY . .
RUN extra=$([ "$CUDA" = 12 ] && echo cuda12 || echo cuda) \
    && pip install --editable ".[benchmark,$extra]" \
    && install -d -m 1777 /workspace /home/user
ENV HOME=/home/user USER=user NUMBA_CACHE_DIR=/home/user/.cache/numba

ENV MINK_ENGINE=minkowski NVIDIA_DRIVER_CAPABILITIES=compute,utility,graphics,display
CMD ["bash"]
