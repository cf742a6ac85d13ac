"""Locate the compilers, and validate them before the build starts."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from dataclasses import dataclass
from pathlib import Path

from minkowski_build import BuildError

# Turing to Blackwell. Ada (8.9) runs the code for 8.6.
DEFAULT_ARCHITECTURES = ["7.5", "8.0", "8.6", "9.0", "10.0", "12.0"]


@dataclass(frozen=True)
class CudaToolkit:
    home: Path
    version: str
    architectures: list[str]


def find_cuda_toolkit(torch_cuda_version: str, architectures: list[str]) -> CudaToolkit:
    """Locate nvcc in CUDA_HOME, PATH or /usr/local/cuda. An empty `architectures` selects the supported defaults."""
    cuda_home = os.environ.get("CUDA_HOME")
    search_directories = [f"{cuda_home}/bin"] if cuda_home else [*os.get_exec_path(), "/usr/local/cuda/bin"]
    nvcc = shutil.which("nvcc", path=os.pathsep.join(search_directories))
    remedy = f"set CUDA_HOME to a CUDA {torch_cuda_version} toolkit, or pass --cpu-only"
    if not nvcc:
        raise BuildError(f"torch is built for CUDA, but nvcc is not in {cuda_home or 'the PATH'}; {remedy}.")
    version = re.findall(r"release (\d+\.\d+)", subprocess.check_output([nvcc, "--version"], text=True))[0]
    if version.split(".")[0] != torch_cuda_version.split(".")[0]:
        raise BuildError(f"{nvcc} is CUDA {version}, but torch is built for CUDA {torch_cuda_version}; {remedy}.")

    gpu_codes = subprocess.check_output([nvcc, "--list-gpu-code"], text=True)
    supported = [f"{major}.{minor}" for major, minor in re.findall(r"sm_(\d+)(\d)\b", gpu_codes)]
    for architecture in architectures:
        if architecture.removesuffix("+PTX") not in supported:
            raise BuildError(f"CUDA {version} has no architecture {architecture}; it supports {' '.join(supported)}.")
    if not architectures:
        *older, newest = (architecture for architecture in DEFAULT_ARCHITECTURES if architecture in supported)
        architectures = [*older, f"{newest}+PTX"]  # The driver compiles PTX for GPUs newer than the toolkit.
    return CudaToolkit(find_toolkit_home(nvcc), version, architectures)


def find_toolkit_home(nvcc: str) -> Path:
    """Return the toolkit root that `nvcc --dryrun` reports; the nvcc on PATH is often a symlink or a wrapper."""
    output = subprocess.run([nvcc, "--dryrun", "-E", "-x", "cu", os.devnull], capture_output=True, text=True).stderr
    if match := re.search(r"_HERE_=(.+)", output):
        return Path(match[1]).parent
    raise BuildError(f"{nvcc} --dryrun failed; it requires g++ on the PATH. Its output: {output.strip()}")


def prepend_paths(environment: dict[str, str], variable: str, directories: list[Path]) -> None:
    environment[variable] = os.pathsep.join(filter(None, [*map(str, directories), environment.get(variable)]))


def build_environment(toolkit: CudaToolkit | None, site_packages: Path) -> dict[str, str]:
    """Return the environment variables under which the compilers find every header and library."""
    environment = dict(os.environ)
    prefixes = [Path(sys.base_prefix)]  # conda installs OpenBLAS here.
    if toolkit:
        environment["CUDA_HOME"] = str(toolkit.home)
        environment["TORCH_CUDA_ARCH_LIST"] = ";".join(toolkit.architectures)
        # torch's dependencies contain the cuBLAS, cuSPARSE and cuRAND headers, so the toolkit needs only nvcc.
        prefixes = [*toolkit.home.glob("targets/*"), *sorted(site_packages.glob("nvidia/*")), *prefixes]
    for variable, subdirectories in {"CPATH": ["include", "include/cccl"], "LIBRARY_PATH": ["lib"]}.items():
        directories = [prefix / name for prefix in prefixes for name in subdirectories]
        prepend_paths(environment, variable, [directory for directory in directories if directory.is_dir()])
    return environment


def check_host_compiler(environment: dict[str, str]) -> None:
    """Compile a minimal program for each build dependency, and raise BuildError for the first that is missing."""
    compiler = shlex.split(environment.get("CXX") or "c++")
    if not shutil.which(compiler[0], path=environment.get("PATH")):
        raise BuildError(f"There is no C++ compiler named {compiler[0]}; install g++, or set CXX.")
    dependencies = [
        ("omp.h", "-fopenmp", "OpenMP; use g++"),
        ("cblas.h", "-lopenblas", "OpenBLAS; install libopenblas-dev (Debian, Ubuntu) or openblas (conda)"),
        ("Python.h", f"-I{sysconfig.get_path('include')}", "Python's headers; install python3-dev"),
    ]
    with tempfile.TemporaryDirectory() as directory:
        for header, flag, description in dependencies:
            Path(directory, "probe.cpp").write_text(f"#include <{header}>\nint main() {{}}\n")
            probe = subprocess.run([*compiler, "probe.cpp", flag], cwd=directory, env=environment, capture_output=True)
            if probe.returncode:
                raise BuildError(f"{compiler[0]} cannot compile with {description}.")
