"""Runs the console commands of this Python environment."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryFile
from time import perf_counter

from timing import get_peak_megabytes


def run_command(program: str, *arguments: object, environment: dict[str, str] | None = None) -> float:
    """Run `program`, with `environment` added to this process's, and return its peak memory in megabytes."""
    command = [str(Path(sys.executable).with_name(program)), *map(str, arguments)]
    with TemporaryFile("w+") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, env=os.environ | (environment or {}))
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            output.seek(0)
            raise RuntimeError(f"{' '.join(command)} exited with code {process.returncode}:\n{output.read()}")
    return get_peak_megabytes(usage)


def measure_command(program: str, *arguments: object, environment: dict[str, str] | None = None) -> tuple[float, float]:
    """Return the seconds and the peak megabytes of one run."""
    start = perf_counter()
    peak_megabytes = run_command(program, *arguments, environment=environment)
    return perf_counter() - start, peak_megabytes
