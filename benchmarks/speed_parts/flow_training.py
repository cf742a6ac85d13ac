"""The throughput and peak memory of flow training on full scans, including data loading. CUDA uses bfloat16."""

import torch
from timing import get_peak_megabytes, run_in_new_process

from mink_core.training.config import load_config
from mink_flow.training.config import FlowRunConfig
from mink_flow.training.task import FlowTask
from speed_parts.context import BenchmarkContext, print_table
from speed_parts.training import record_step_times


def run_part(context: BenchmarkContext) -> None:
    title = f"Flow training on {context.device}, batch size {context.batch_size}, {context.worker_count} workers"
    columns = "Scans", "Milliseconds per step", "Pairs per second", "Peak MB without workers", "Peak CUDA MB"
    print_table(title, columns, ([size, *_measure_with_filled_caches(context, size)] for size in context.sizes))


def _measure_with_filled_caches(context: BenchmarkContext, size: str) -> list[float]:
    """The first process simulates and compiles, so that neither counts toward the peak memory of the second."""
    run_in_new_process(_measure_training, context, size)
    return run_in_new_process(_measure_training, context, size)


def _measure_training(context: BenchmarkContext, size: str) -> list[float]:
    """Time the second half of the steps, which excludes the workers' start-up."""
    overrides = [f"train.steps={context.step_count}", f"train.batch_size={context.batch_size}"]
    overrides += [f"train.workers={context.worker_count}", "train.mixed_precision=true"]
    config = load_config(FlowRunConfig, context.get_config_path("flow", size), overrides)
    ends = record_step_times(FlowTask, config)[context.step_count // 2 - 1 :, 1]
    step_seconds = float(ends[-1] - ends[0]) / (len(ends) - 1)
    cuda_megabytes = torch.cuda.max_memory_allocated() / 1e6 if torch.cuda.is_initialized() else 0
    return [1e3 * step_seconds, context.batch_size / step_seconds, get_peak_megabytes(), cuda_megabytes]
