"""Side-by-side comparison of scored runs, as a table and as a bar chart, for flow and for segmentation."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from rich.table import Column, Table
from rich.text import Text

from mink_core.config.loading import find_differences
from mink_core.errors import InputError
from mink_core.io.format_version import check_format_version
from mink_seg.evaluation.model_info import ModelInfo, describe_model

_logger = logging.getLogger(__name__)


class Unit(NamedTuple):
    """Scores with the same unit share one panel of the bar chart."""

    label: str
    decimals: int
    maximum: float | None = None


class Metric(NamedTuple):
    title: str
    unit: Unit


class ScoredRun(Protocol):
    COMMAND: ClassVar[str]
    """The command that writes score files of this class."""

    @property
    def model(self) -> ModelInfo | None: ...

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a score file. Raise InputError if it is of another kind."""

    def save(self, path: Path) -> None: ...

    def list_score_sections(self) -> list[dict[Metric, float]]:
        """Return the scores by table section. Every run of a class has the same number of sections."""

    def get_conditions(self) -> dict[str, Any]:
        """Return the settings and sample counts that must be equal for two runs to be comparable."""


@contextmanager
def read_score_file(path: Path, supported_version: int, command: str) -> Iterator[dict[str, Any]]:
    """Yield the content of a score file. A missing or invalid value in the block is reported as an InputError."""
    try:
        record = json.loads(path.read_bytes())
        check_format_version(path, record.get("format_version"), supported_version)
        yield record
    except InputError:
        raise
    except (ValueError, KeyError, AttributeError, TypeError) as error:
        raise InputError(f"{path} is not a score file from `{command} --json`.") from error


def collect_score_sections(runs: Sequence[ScoredRun]) -> list[dict[Metric, list[float]]]:
    """Return the score of each run, or NaN, for each metric that is defined for any run."""
    sections = []
    for run_sections in zip(*(run.list_score_sections() for run in runs), strict=True):
        metrics = dict.fromkeys(metric for section in run_sections for metric in section)
        rows = {metric: [section.get(metric, np.nan) for section in run_sections] for metric in metrics}
        sections.append({metric: scores for metric, scores in rows.items() if not np.isnan(scores).all()})
    return sections


def build_comparison_table(runs: Mapping[str, ScoredRun]) -> Table:
    """Return a table with one column per run."""
    table = Table("", *(Column(Text(name), justify="right", overflow="fold") for name in runs), box=None)
    for section in collect_score_sections(list(runs.values())):
        for (title, unit), scores in section.items():
            table.add_row(Text(title), *("" if np.isnan(score) else f"{score:.{unit.decimals}f}" for score in scores))
    return table


def describe_run_models(runs: Mapping[str, ScoredRun]) -> str:
    """Return one paragraph per run that names its weights and model settings."""
    return "\n\n".join(f"Run: {name}\n{describe_model(run.model)}" for name, run in runs.items())


def warn_about_different_conditions(runs: Mapping[str, ScoredRun]) -> None:
    """Log a warning for each run whose conditions differ from those of the first."""
    (first_name, first_run), *other_runs = runs.items()
    for name, run in other_runs:
        if differences := find_differences(first_run.get_conditions(), run.get_conditions()):
            details = "; ".join(f"{key} is {first} and {other}" for key, (first, other) in differences.items())
            _logger.warning("The runs %s and %s were scored under different conditions: %s.", first_name, name, details)
