"""The settings and output format of all parts. It has no large import: a child's peak memory includes its parent's."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

SAMPLE_COUNT, STEP_COUNT = 4, 6
"""In each generated configuration: the scans or pairs of a data set, and the training steps."""


class ScanSize(StrEnum):
    small = "small"
    large = "large"


@dataclass(frozen=True)
class BenchmarkContext:
    directory: Path
    """A temporary directory for inputs and outputs."""
    real_scan_directory: Path | None
    sizes: tuple[str, ...]
    """Values of `ScanSize`, in ascending order."""
    device: str
    engine: str
    seg_weights: str
    batch_size: int
    """This field and the next two apply to the flow_training part only."""
    worker_count: int
    step_count: int

    def get_scan_directory(self, size: str) -> Path:
        return self.directory / size

    def get_config_path(self, task: str, size: str) -> Path:
        return self.directory / f"{task}_{size}.yaml"

    @property
    def drives(self) -> dict[str, Path]:
        """Directories of consecutive scans by name. A part that needs only one uses the last."""
        simulated = {size: self.get_scan_directory(size) for size in self.sizes}
        return simulated | ({"real": self.real_scan_directory} if self.real_scan_directory else {})


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, with each row as soon as `rows` yields it."""
    print(f"\n### {title}\n\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(_format_cell, row))} |", flush=True)


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"
    return f"{value:,}" if isinstance(value, int) else str(value)
