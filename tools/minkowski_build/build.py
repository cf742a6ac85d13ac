"""Compile the patched source into a wheel, and compute its cache key."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

from minkowski_build import BuildError
from minkowski_build.patches import Patch, hash_patches
from minkowski_build.toolchain import CudaToolkit, prepend_paths

BUILD_TOOLS = ["setuptools>=70.1", "ninja"]
MEMORY_PER_JOB_BYTES = 4 * 2**30


def run_python(
    step_name: str, arguments: list[str], cwd: Path | None = None, environment: dict[str, str] | None = None
) -> None:
    """Run `sys.executable` with `arguments` and inherited output streams. Raise BuildError if it fails."""
    if subprocess.run([sys.executable, *arguments], cwd=cwd, env=environment).returncode:
        raise BuildError(f"{step_name} failed; the cause is in the output above.")


def compute_cache_key(torch_version: str, toolkit: CudaToolkit | None, patches: list[Patch]) -> str:
    """Return a directory name that encodes every input of the build."""
    device = f"cuda{toolkit.version}-{'_'.join(toolkit.architectures)}" if toolkit else "cpu"
    return f"{sysconfig.get_config_var('SOABI')}-torch{torch_version}-{device}-{hash_patches(patches)}"


def compute_default_job_count() -> int:
    """Return the CPU count, limited by the physical memory."""
    memory_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return max(1, min(os.cpu_count() or 1, memory_bytes // MEMORY_PER_JOB_BYTES))


def build_wheel(source_root: Path, cuda: bool, environment: dict[str, str]) -> Path:
    """Build with the release's setup.py, to keep its source list and optimization flags. Return the wheel's path."""
    tool_directory = source_root.parent / "build-tools"  # Separate from the user's site-packages.
    run_python(
        "Installing the build tools", ["-m", "pip", "install", "--quiet", "--target", str(tool_directory), *BUILD_TOOLS]
    )
    environment = environment | {"MAX_JOBS": environment.get("MAX_JOBS") or str(compute_default_job_count())}
    prepend_paths(environment, "PYTHONPATH", [tool_directory])
    prepend_paths(environment, "PATH", [tool_directory / "bin"])
    arguments = ["setup.py", "bdist_wheel", "--blas=openblas", "--force_cuda" if cuda else "--cpu_only"]
    run_python("Compiling MinkowskiEngine", arguments, source_root, environment)
    return next(source_root.glob("dist/*.whl"))
