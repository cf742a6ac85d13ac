"""Times every feature through the Python API and the command line, and prints Markdown tables.

    python benchmarks/speed.py [--scans DIRECTORY] [--only PART]... [--device cuda] [--engine minkowski]

Each part runs in a new process, so that its peak memory is measured separately.
"""

from enum import StrEnum
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer
from speed_parts.context import BenchmarkContext, ScanSize
from timing import run_in_new_process


class Part(StrEnum):
    flow = "flow"
    stages = "stages"
    scaling = "scaling"
    features = "features"
    training = "training"
    flow_training = "flow_training"
    startup = "startup"
    first_run = "first_run"
    commands = "commands"
    long_run = "long_run"


def run_part(module_name: str, context: BenchmarkContext) -> None:
    import_module(f"speed_parts.{module_name}").run_part(context)


def main(
    scans: Annotated[Path | None, typer.Option(help="Consecutive real scans, to time flow on as well.")] = None,
    only: Annotated[list[Part] | None, typer.Option(help="Parts to run; by default all but long_run.")] = None,
    size: Annotated[list[ScanSize] | None, typer.Option(help="Sizes of simulated scans; both by default.")] = None,
    device: Annotated[str, typer.Option(help="cpu or cuda.")] = "cpu",
    engine: Annotated[str, typer.Option(help="auto, builtin or minkowski.")] = "auto",
    seg_weights: Annotated[str, typer.Option(help="The segmenter's weights.")] = "default",
    batch_size: Annotated[int, typer.Option(min=1, help="Pairs per step in flow_training.")] = 1,
    workers: Annotated[int, typer.Option(min=0, help="Data loader processes in flow_training.")] = 0,
    steps: Annotated[int, typer.Option(min=4, help="Steps in flow_training; the second half is timed.")] = 24,
) -> None:
    sizes = tuple(name.value for name in ScanSize if not size or name in size)
    with TemporaryDirectory() as directory:
        context = BenchmarkContext(
            Path(directory), scans, sizes, device, engine, seg_weights, batch_size, workers, steps
        )
        for module_name in ("inputs", *(only or [part for part in Part if part != Part.long_run])):
            run_in_new_process(run_part, module_name, context)


if __name__ == "__main__":
    typer.run(main)
