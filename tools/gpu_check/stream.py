"""Compares the flow of a short stream with the CPU's, and counts its host synchronizations."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from unittest.mock import patch

import numpy as np
import torch

from gpu_check.report import Report
from mink_core.ops import graph_runner
from mink_core.scan import Scan
from mink_flow import FlowEstimator, FlowResult
from mink_flow.estimator import estimate_motion
from mink_flow.pipeline import Pipeline
from mink_flow.stream import FlowStream

_MAX_MEAN_FLOW_ERROR_M = 0.005
_MAX_SYNCHRONIZATIONS_PER_SCAN = 4
_WARMUP_PASS_COUNT = 2
"""The first pass over the scans measures the capacities, and the second captures the remaining graphs."""


def compare_stream(
    report: Report, estimator: FlowEstimator, scans: list[np.ndarray], dt: float, expected: list[FlowResult],
    is_padded: bool,
) -> None:  # fmt: skip
    """Add the rows of one mode. `expected` has the CPU's result for each consecutive pair of `scans`."""
    engine = estimator.engine
    prefix = f"{engine.name}, {'replayed' if is_padded else 'exact'}"
    with report.record_exception(f"{prefix}: final flow"):
        pipeline = Pipeline(estimator.network, engine, estimate_motion, is_padded)
        for _ in range(_WARMUP_PASS_COUNT if is_padded else 0):
            list(FlowStream(pipeline, dt, True).iterate_results(scans))
        stream = FlowStream(pipeline, dt, True)
        stream.push(Scan(scans[0]), "Scan 0")
        errors, counts = [], []
        for index, (points, expected_result) in enumerate(zip(scans[1:], expected, strict=True), 1):
            result, count = _count_synchronizations(partial(stream.push, Scan(points), f"Scan {index}"), engine.device)
            assert result is not None
            errors.append(np.linalg.norm(result.flow - expected_result.flow, axis=1).mean())
            counts.append(count)
        report.add_measurement(
            f"{prefix}: final flow", "mean error in m", float(np.max(errors)), _MAX_MEAN_FLOW_ERROR_M
        )
        if is_padded:
            # MinkowskiEngine reads the size of each coordinate map from the device, so it has no limit.
            limit = _MAX_SYNCHRONIZATIONS_PER_SCAN if engine.name == "builtin" else math.inf
            metric = "maximum per scan" if engine.device.type == "cuda" else "maximum downloads per scan"
            report.add_measurement(f"{prefix}: host synchronizations", metric, max(counts), limit)


def _count_synchronizations(
    push_scan: Callable[[], FlowResult | None], device: torch.device
) -> tuple[FlowResult | None, int]:
    """Count the synchronizations that torch reports. The CPU has none, so count the explicit downloads there."""
    if device.type != "cuda":
        with patch.object(graph_runner, "download", wraps=graph_runner.download) as download:
            return push_scan(), download.call_count
    with warnings.catch_warnings(record=True) as records:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            result = push_scan()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return result, sum("called a synchronizing CUDA operation" in str(record.message) for record in records)
