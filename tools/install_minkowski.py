"""Build MinkowskiEngine 0.5.4 for this Python and its torch, and install it. See docs/minkowski.md."""

import argparse
import os
import shutil
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from minkowski_build import BuildError, source
from minkowski_build.build import build_wheel, compute_cache_key, run_python
from minkowski_build.patches import load_patches
from minkowski_build.toolchain import build_environment, check_host_compiler, find_cuda_toolkit

CHECK_SCRIPT = Path(source.__file__).with_name("check.py")


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu-only", action="store_true", help="build without CUDA even if torch is a CUDA build")
    parser.add_argument(
        "--architectures",
        default=os.environ.get("TORCH_CUDA_ARCH_LIST", ""),
        metavar="LIST",
        help='compute capabilities, such as "8.6 9.0+PTX" (default: TORCH_CUDA_ARCH_LIST, or Turing and newer)',
    )
    parser.add_argument(
        "--cache",
        type=Path,
        default=Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "mink-flow", "minkowski"),
        metavar="DIRECTORY",
        help="the wheel cache (default: %(default)s)",
    )
    parser.add_argument("--source", type=Path, metavar="FILE", help=f"a copy of {source.ARCHIVE_NAME} to build from")
    return parser.parse_args(argv)


def get_or_build_wheel(arguments: argparse.Namespace) -> Path:
    """Return the cached wheel for this configuration, building it on a cache miss."""
    import torch

    toolkit = None
    if torch.version.cuda and not arguments.cpu_only:
        toolkit = find_cuda_toolkit(torch.version.cuda, arguments.architectures.replace(";", " ").split())
    patches = load_patches(cuda=toolkit is not None)
    cache_directory = arguments.cache.expanduser() / compute_cache_key(torch.__version__, toolkit, patches)
    if cached_wheel := next(cache_directory.glob("*.whl"), None):
        return cached_wheel

    environment = build_environment(toolkit, site_packages=Path(torch.__file__).parents[1])
    check_host_compiler(environment)
    archive = arguments.source.read_bytes() if arguments.source else source.download_archive()
    cache_directory.mkdir(parents=True, exist_ok=True)
    print(f"Building {cache_directory.name}. This takes several minutes, and longer for CUDA.", flush=True)
    with tempfile.TemporaryDirectory() as build_directory:
        source_root = source.extract_archive(archive, Path(build_directory))
        for patch in patches:
            patch.apply_to(source_root)
        wheel = build_wheel(source_root, toolkit is not None, environment)
        # Rename after copying, so that an interrupted copy is not a cache hit.
        partial_path = Path(shutil.copy(wheel, cache_directory / f"{os.getpid()}.partial"))
        return partial_path.replace(cache_directory / wheel.name)


def main(argv: list[str] | None = None) -> None:
    arguments = parse_arguments(argv)
    try:
        if missing_packages := [name for name in ("pip", "numpy", "torch") if not find_spec(name)]:
            raise BuildError(f"Install {' and '.join(missing_packages)} for {sys.executable} first.")
        wheel = get_or_build_wheel(arguments)
        run_python(f"Installing {wheel}", ["-m", "pip", "install", "--force-reinstall", "--no-deps", str(wheel)])
        run_python(f"Checking {wheel}", [str(CHECK_SCRIPT)])
    except (BuildError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
