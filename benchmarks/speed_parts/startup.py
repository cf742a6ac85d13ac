"""The start-up time of the commands against `import torch`, with filled caches."""

from functools import partial
from pathlib import Path
from typing import Any

from timing import measure_interleaved_seconds

from speed_parts.context import BenchmarkContext, print_table
from speed_parts.subprocesses import run_command


def run_part(context: BenchmarkContext) -> None:
    name, scan_directory = context.drives.popitem()
    commands: dict[str, tuple[Any, ...]] = {
        '`python -c "import torch"`': ("python", "-c", "import torch"),
        f"`mink-flow predict` on a {name} pair": build_predict_command(context, scan_directory),
        "`mink-flow --help`": ("mink-flow", "--help"),
        "`mink-seg --help`": ("mink-seg", "--help"),
        "`python tools/train_flow.py --help`": ("python", Path(__file__).parents[2] / "tools/train_flow.py", "--help"),
    }
    durations = measure_interleaved_seconds(*(partial(run_command, *command) for command in commands.values()))
    print_table("Start-up", ["Command", "Seconds"], zip(commands, durations, strict=True))


def build_predict_command(context: BenchmarkContext, scan_directory: Path) -> tuple[Any, ...]:
    """Return a repeatable command that estimates the flow between the first two scans of `scan_directory`."""
    options = "--device", context.device, "--engine", context.engine, "--out", context.directory / "startup.npz"
    return "mink-flow", "predict", *sorted(scan_directory.iterdir())[:2], *options, "--overwrite"
