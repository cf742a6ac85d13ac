"""Time and memory measurement for the benchmarks."""

import multiprocessing
import resource
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from statistics import median
from time import perf_counter
from typing import Any

_MAX_RUN_COUNT = 100


def measure_seconds(run: Callable[[], object]) -> float:
    start = perf_counter()
    run()
    return perf_counter() - start


def measure_median_seconds(run: Callable[[], object], budget_s: float = 2.5) -> float:
    """Return the median duration of as many runs as fit in `budget_s`, after one warm-up run."""
    run()
    durations = [measure_seconds(run)]
    while len(durations) < _MAX_RUN_COUNT and sum(durations) < budget_s:
        durations.append(measure_seconds(run))
    return median(durations)


def measure_interleaved_seconds(*runs: Callable[[], object], round_count: int = 3) -> list[float]:
    """Return each run's median duration, after a warm-up round. Interleaving keeps the ratios valid under load."""
    durations = [[measure_seconds(run) for run in runs] for _ in range(1 + round_count)]
    return [median(column) for column in zip(*durations[1:], strict=True)]


def get_peak_megabytes(usage: resource.struct_rusage | None = None) -> float:
    """Return the peak resident memory of `usage`, by default of this process."""
    return (usage or resource.getrusage(resource.RUSAGE_SELF)).ru_maxrss * 1024 / 1e6


def run_in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return `function(*arguments)` from a process whose peak memory does not include this one's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()
