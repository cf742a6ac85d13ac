"""The duration of one step of each task, in the real training loop."""

from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from time import perf_counter
from typing import Any

import numpy as np
import torch

from mink_core.training import loop
from mink_core.training.config import load_config
from mink_flow.training.config import FlowRunConfig
from mink_flow.training.task import FlowTask
from mink_seg.adaptation.semantic import SemanticAdaptationTask
from mink_seg.config import SegmentationRunConfig
from mink_seg.training.semantic import SemanticTask
from speed_parts.context import BenchmarkContext, print_table

_TASKS = (
    ("Flow, a pair", FlowTask, FlowRunConfig, "flow"),
    ("Segmentation, a scan", SemanticTask, SegmentationRunConfig, "seg"),
    ("Adaptation, a scan of each domain", SemanticAdaptationTask, SegmentationRunConfig, "seg"),
)


def run_part(context: BenchmarkContext) -> None:
    rows = (
        [name, size, *_measure_step_ms(task_class, load_config(config_class, context.get_config_path(task, size)))]
        for name, task_class, config_class, task in _TASKS
        for size in context.sizes
    )
    print_table("A training step, in milliseconds", ["Task", "Scans", "Data loading", "Optimizer step"], rows)


def record_step_times(build_task: Callable[[Any], Any], config: Any) -> np.ndarray:
    """Train without output, and return (steps, 2): the start and the end of each `Task.step`, in seconds."""
    timestamps: list[tuple[float, float]] = []

    def build_timed_task(config: Any) -> Any:
        task = build_task(config)
        run_step = task.step

        def run_timed_step(*arguments: Any) -> dict[str, float]:
            start = perf_counter()
            metrics = run_step(*arguments)
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            timestamps.append((start, perf_counter()))
            return metrics

        task.step = run_timed_step
        return task

    with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        loop.train(build_timed_task, config)
    return np.array(timestamps)


def _measure_step_ms(build_task: Callable[[Any], Any], config: Any) -> list[float]:
    """Return the median times between steps and within them, of a second run: the first fills the simulator's cache."""
    record_step_times(build_task, config)
    starts, ends = 1e3 * record_step_times(build_task, config).T
    return [float(np.median(starts[1:] - ends[:-1])), float(np.median(ends - starts))]
