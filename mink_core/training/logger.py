"""Training output: a progress bar on a terminal, log lines elsewhere, and TensorBoard event files."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from itertools import chain
from pathlib import Path
from statistics import fmean

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn
from torch.utils.tensorboard import SummaryWriter

from mink_core.training.distributed import DistributedContext
from mink_core.visualization.layers import Panel
from mink_core.visualization.rendering import render_panels


class TrainingLogger:
    """Every rank records its metrics, and rank 0 writes their means."""

    def __init__(self, world: DistributedContext, step_count: int, steps_done: int) -> None:
        self.world, self.step_count = world, step_count
        self.console = Console(quiet=not world.is_main, markup=False, highlight=False)
        self.progress = Progress(
            BarColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TimeRemainingColumn(),
            TextColumn("{task.description}"),
            console=self.console,
            disable=not (world.is_main and self.console.is_interactive),
            refresh_per_second=2,
            speed_estimate_period=600,
        )
        self.progress_task = self.progress.add_task("", total=step_count, completed=steps_done)
        self.writer: SummaryWriter | None = None
        self.pending_metrics: list[dict[str, float]] = []

    @contextmanager
    def open(self, log_directory: Path, steps_done: int) -> Iterator[None]:
        """Open the TensorBoard writer and start the progress bar, on rank 0."""
        if not self.world.is_main:
            yield
            return
        # TensorBoard then discards the events that a killed run wrote after its last checkpoint.
        purge_step = steps_done + 1 if steps_done else 0
        with SummaryWriter(str(log_directory), purge_step=purge_step) as self.writer, self.progress:
            yield

    def log_message(self, message: str) -> None:
        self.console.print(message, soft_wrap=True)

    def record_step(self, metrics: dict[str, float]) -> None:
        self.pending_metrics.append(metrics)
        self.progress.advance(self.progress_task)

    def log_training(self, steps_done: int) -> None:
        """Log the mean of each metric's finite values, over all ranks and the steps since the last call."""
        values_by_name = defaultdict(list)
        for metrics in chain.from_iterable(self.world.gather_objects(self.pending_metrics)):
            for name, value in metrics.items():
                if math.isfinite(value):
                    values_by_name[name].append(value)
        self.pending_metrics = []
        means = {name: fmean(values) for name, values in values_by_name.items()}
        self._write_scalars("train", means, steps_done)
        if self.progress.disable:
            elapsed_time = timedelta(seconds=round(self.progress.tasks[0].elapsed or 0))
            self.log_message(f"step {steps_done}/{self.step_count}  {elapsed_time}  {_format_metrics(means)}")
        else:
            displayed_means = {"total": means["total"]} if "total" in means else means
            self.progress.update(self.progress_task, description=_format_metrics(displayed_means))

    def log_validation(self, scores: dict[str, float], steps_done: int) -> None:
        self._write_scalars("validation", scores, steps_done)
        self.log_message(f"validation at step {steps_done}  {_format_metrics(scores)}")

    def log_images(self, panels: Mapping[str, Panel], steps_done: int) -> None:
        if self.writer is not None:
            for name, panel in panels.items():
                self.writer.add_image(f"validation/{name}", render_panels([panel]), steps_done, dataformats="HWC")
            self.writer.flush()

    def _write_scalars(self, tag_prefix: str, metrics: dict[str, float], steps_done: int) -> None:
        if self.writer is not None:
            for name, value in metrics.items():
                self.writer.add_scalar(f"{tag_prefix}/{name}", value, steps_done)
            self.writer.flush()


def _format_metrics(metrics: dict[str, float]) -> str:
    return "  ".join(f"{name} {value:.4g}" for name, value in metrics.items())
