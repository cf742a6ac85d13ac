"""Filling an empty kernel cache on several cores.

Numba compiles one function at a time in a process. So at the first cache miss, worker processes start to compile a
list of kernels from its end, while the program goes on from its start. An outdated list only costs time.
"""

import atexit
import json
import logging
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from mink_core.kernels.calling_convention import TypeKey

_MAX_WORKER_COUNT = 3
_REPORT_INTERVAL = 10

_log = logging.getLogger(__name__)
_pending_lists: set[Path] = set()
_miss_count = 0


def expect_kernels(signature_file: Path) -> None:
    """Name the kernels that the program is about to use: one `encode_signature` on each line, in order of use."""
    _pending_lists.add(signature_file)


def report_cache_miss(idle_core_count: int) -> None:
    """Log the progress, and start the workers of any pending list."""
    global _miss_count
    if _miss_count == 0:
        _log.info("Compiling CPU kernels. They are cached for later runs.")
    elif _miss_count % _REPORT_INTERVAL == 0:
        _log.info(f"Compiled {_miss_count} kernels.")
    _miss_count += 1
    worker_count = min(idle_core_count, _MAX_WORKER_COUNT)
    while _pending_lists:
        signatures = _pending_lists.pop().read_text().splitlines()[::-1]
        for worker in range(worker_count):
            _start_worker(signatures[worker::worker_count])


def _start_worker(signatures: list[str]) -> None:
    command = [sys.executable, "-P", "-m", __name__, *signatures]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), "OMP_NUM_THREADS": "1"}
    null = subprocess.DEVNULL
    atexit.register(_stop_worker, subprocess.Popen(command, env=environment, stdin=null, stdout=null, stderr=null))


def _stop_worker(process: subprocess.Popen[bytes]) -> None:
    process.kill()  # Numba renames a cache file into place, so none is left half written.
    process.wait()


def encode_signature(function: Callable[..., None], type_key: TypeKey) -> str:
    def encode(key: Any) -> Any:
        if isinstance(key, type):
            return f"{key.__module__}:{key.__qualname__}"
        if isinstance(key[0], type):
            return [encode(member) for member in key]
        return f"{str(key[0]).removeprefix('torch.')}/{key[1]}"

    return json.dumps([f"{function.__module__}:{function.__name__}", encode(type_key)]).replace("builtins:", ":")


def decode_signature(signature: str) -> tuple[Callable[..., None], TypeKey]:
    def decode(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(decode, value))
        dtype, separator, ndim = value.partition("/")
        return (dtype, int(ndim)) if separator else resolve_name(f"builtins{value}" if value[0] == ":" else value)

    name, type_key = json.loads(signature)
    return resolve_name(name).function, decode(type_key)


def _run_worker(signatures: list[str]) -> None:
    from mink_core.kernels.cpu import compile_kernel

    for signature in signatures:
        compile_kernel(*decode_signature(signature))


if __name__ == "__main__":
    _run_worker(sys.argv[1:])
