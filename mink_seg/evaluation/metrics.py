"""Intersection over union from a confusion matrix pooled over all points, and the score file."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from rich.console import Group
from rich.table import Table
from rich.text import Text

from mink_core.config.base import Settings
from mink_core.errors import InputError
from mink_core.io.atomic import atomic_write
from mink_core.ops.confusion import compute_confusion_matrix
from mink_seg.evaluation.comparison import Metric, Unit, read_score_file
from mink_seg.evaluation.model_info import ModelInfo, describe_model, parse_model_info, serialize_model_info
from mink_seg.labels.label_map import IGNORED

FORMAT_VERSION = 1
_IOU = Unit("IoU (%)", 1, maximum=100)


class Scoring(Settings):
    min_points: int = 1
    """Classes with fewer labeled points are excluded from the mean IoU."""
    leave_out: tuple[str, ...] = ()
    """The names of further classes to exclude from the mean IoU."""

    def validate_class_names(self, class_names: Sequence[str]) -> None:
        """Raise InputError if `leave_out` has a name that is not in `class_names`."""
        if unknown := [name for name in self.leave_out if name not in class_names]:
            raise InputError(f"scoring.leave_out names {unknown[0]}, but the classes are {', '.join(class_names)}.")


def compute_class_confusion(expected: np.ndarray, predicted: np.ndarray, class_count: int) -> np.ndarray:
    """Return the (C, C + 1) confusion matrix of (N,) class indices. The last column counts IGNORED predictions."""
    predicted = np.where(predicted == IGNORED, class_count, predicted)
    return compute_confusion_matrix(expected, predicted, class_count + 1)[:-1]


@dataclass(frozen=True, eq=False)
class Scores:
    COMMAND: ClassVar[str] = "mink-seg eval"

    names: Sequence[str]
    """The names of the C classes."""
    confusion: np.ndarray
    """(C, C + 1), as from `compute_class_confusion`."""
    scoring: Scoring
    model: ModelInfo | None = None

    @property
    def point_counts(self) -> np.ndarray:
        """(C,) labeled points per class."""
        return self.confusion.sum(1)

    @property
    def iou(self) -> dict[str, float]:
        """The IoU in percent of each class that `scoring` includes."""
        intersections = self.confusion.diagonal()
        unions = self.point_counts + self.confusion[:, :-1].sum(0) - intersections
        return {
            name: float(100 * intersections[index] / unions[index])
            for index, (name, point_count) in enumerate(zip(self.names, self.point_counts, strict=True))
            if point_count >= max(self.scoring.min_points, 1) and name not in self.scoring.leave_out
        }

    @property
    def mean_iou(self) -> float:
        if not self.iou:
            raise InputError(f"No scored class has scoring.min_points={self.scoring.min_points} labeled points.")
        return float(np.mean(list(self.iou.values())))

    @property
    def accuracy(self) -> float:
        """The percentage of labeled points that are classified correctly."""
        return float(100 * self.confusion.trace() / self.confusion.sum())

    def __rich__(self) -> Group:
        iou = self.iou
        table = Table("Class", caption=f"mIoU {self.mean_iou:.1f} over {len(iou)} classes", box=None)
        table.add_column("Points", justify="right")
        table.add_column("IoU", justify="right")
        for name, point_count in zip(self.names, self.point_counts, strict=True):
            table.add_row(Text(name), f"{point_count:,}", f"{iou[name]:.1f}" if name in iou else "not scored")
        return Group(table, Text(describe_model(self.model)))

    def save(self, path: Path) -> None:
        record = {
            "format_version": FORMAT_VERSION,
            **serialize_model_info(self.model),
            "miou": self.mean_iou,
            "accuracy": self.accuracy,
            "iou": self.iou,
            "scoring": self.scoring.model_dump(),
            "classes": list(self.names),
            "confusion": self.confusion.tolist(),
        }
        with atomic_write(path) as file:
            file.write(json.dumps(record, indent=1).encode())

    @classmethod
    def load(cls, path: Path) -> Self:
        with read_score_file(path, FORMAT_VERSION, cls.COMMAND) as record:
            scoring = Scoring(**record["scoring"])
            return cls(record["classes"], np.array(record["confusion"]), scoring, parse_model_info(record))

    def list_score_sections(self) -> list[dict[Metric, float]]:
        return [{Metric(name, _IOU): iou for name, iou in self.iou.items()}, {Metric("mIoU", _IOU): self.mean_iou}]

    def get_conditions(self) -> dict[str, Any]:
        return {"scoring": self.scoring.model_dump(), "points": int(self.point_counts.sum())}
