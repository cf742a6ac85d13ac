"""Scene flow against small_gicp, which estimates only the ego-motion."""

from itertools import pairwise
from pathlib import Path

import small_gicp
import torch
from timing import get_peak_megabytes, measure_interleaved_seconds

from mink_flow import FlowEstimator
from speed_parts.context import BenchmarkContext, print_table
from speed_parts.inputs import cycle_forward_and_backward, read_drive


def run_part(context: BenchmarkContext) -> None:
    estimator = FlowEstimator.load(device=context.device, engine=context.engine)
    columns = "Scans", "Points", "small_gicp", "Single pair", "Ratio", "Stream, per scan", "Ratio", "Peak MB so far"
    rows = ([name, *_measure_drive(estimator, directory)] for name, directory in context.drives.items())
    print_table("Flow, in milliseconds and relative to small_gicp", columns, rows)


def _measure_drive(estimator: FlowEstimator, directory: Path) -> list[float]:
    scans, thread_count = read_drive(directory), torch.get_num_threads()
    pairs, stream = list(pairwise(scans)), estimator.stream(cycle_forward_and_backward(scans))
    durations = measure_interleaved_seconds(
        lambda: [
            small_gicp.align(target, source, downsampling_resolution=0.25, num_threads=thread_count)
            for source, target in pairs
        ],
        lambda: [estimator(*pair) for pair in pairs],
        lambda: [next(stream) for _ in pairs],
    )
    baseline_ms, pair_ms, stream_ms = (1e3 * duration / len(pairs) for duration in durations)
    pair_ratio, stream_ratio = pair_ms / baseline_ms, stream_ms / baseline_ms
    return [len(scans[0]), baseline_ms, pair_ms, pair_ratio, stream_ms, stream_ratio, get_peak_megabytes()]
