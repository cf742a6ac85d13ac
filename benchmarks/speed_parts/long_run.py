"""Whether the memory and the time per scan stay constant over a long stream."""

from collections.abc import Iterator
from time import perf_counter

from timing import get_peak_megabytes

from mink_flow import FlowEstimator
from speed_parts.context import BenchmarkContext, print_table
from speed_parts.inputs import cycle_forward_and_backward, read_drive

_SCAN_COUNT, _SCANS_PER_ROW = 1000, 100


def run_part(context: BenchmarkContext) -> None:
    name, directory = context.drives.popitem()
    estimator = FlowEstimator.load(device=context.device, engine=context.engine)
    rows = _measure_intervals(estimator.stream(cycle_forward_and_backward(read_drive(directory))))
    print_table(f"A long stream of {name} scans", ["Scans", "Milliseconds per scan", "Peak MB"], rows)


def _measure_intervals(stream: Iterator[object]) -> Iterator[tuple[int, float, float]]:
    for scan_count in range(_SCANS_PER_ROW, _SCAN_COUNT + 1, _SCANS_PER_ROW):
        start = perf_counter()
        for _ in range(_SCANS_PER_ROW):
            next(stream)
        yield scan_count, 1e3 * (perf_counter() - start) / _SCANS_PER_ROW, get_peak_megabytes()
