"""Scores with their protocol and model, as a table and as JSON."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from mink_core.io.atomic import atomic_write
from mink_flow.evaluation.protocol import Protocol
from mink_seg.evaluation.comparison import Metric, Unit, read_score_file
from mink_seg.evaluation.model_info import ModelInfo, describe_model, parse_model_info, serialize_model_info

FORMAT_VERSION = 1
_METERS, _DEGREES, _RATIO = Unit("Error (m)", 4), Unit("Error (deg)", 4), Unit("Error / motion", 4)
_FRACTION = Unit("Fraction", 4, maximum=1)
_TABLE_SECTIONS = (
    {
        "epe3d": Metric("EPE3D (m)", _METERS),
        "acc3ds": Metric("Acc3DS", _FRACTION),
        "acc3dr": Metric("Acc3DR", _FRACTION),
        "outliers": Metric("Outliers", _FRACTION),
    },
    {
        "ego_rotation_deg": Metric("Ego rotation error (deg)", _DEGREES),
        "ego_translation_m": Metric("Ego translation error (m)", _METERS),
    },
    {
        "fg_precision": Metric("Foreground precision", _FRACTION),
        "fg_recall": Metric("Foreground recall", _FRACTION),
        "bg_precision": Metric("Background precision", _FRACTION),
        "bg_recall": Metric("Background recall", _FRACTION),
    },
    {
        "three_way_epe": Metric("Three-way EPE (m)", _METERS),
        "fg_dynamic_epe": Metric("Dynamic foreground EPE (m)", _METERS),
        "fg_static_epe": Metric("Static foreground EPE (m)", _METERS),
        "bg_static_epe": Metric("Static background EPE (m)", _METERS),
        "dynamic_iou": Metric("Dynamic IoU", _FRACTION),
        "moving_iou": Metric("Moving-object IoU", _FRACTION),
    },
    {
        "normalised_epe": Metric("Bucket-normalized EPE", _RATIO),
        "static_epe": Metric("Static-bucket EPE (m)", _METERS),
    },
)


@dataclass(frozen=True)
class Report:
    """The result of an evaluation. `rich.print(report)` prints it as a table."""

    COMMAND: ClassVar[str] = "mink-flow eval"

    protocol: Protocol
    pairs: int
    """The number of scored pairs."""
    points: int
    """The number of points whose flow was scored."""
    scores: dict[str, float]
    model: ModelInfo | None = None

    def to_json(self) -> str:
        """Return strict JSON, with null for each non-finite score."""
        content = {
            "format_version": FORMAT_VERSION,
            **serialize_model_info(self.model),
            "protocol": self.protocol.model_dump(mode="json"),
            "description": self.protocol.describe(),
            "pairs": self.pairs,
            "points": self.points,
            "scores": {name: score if math.isfinite(score) else None for name, score in self.scores.items()},
        }
        return json.dumps(content, indent=2) + "\n"

    def save(self, path: Path) -> None:
        with atomic_write(path) as file:
            file.write(self.to_json().encode())

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a score file. A null score becomes NaN."""
        with read_score_file(Path(path), FORMAT_VERSION, cls.COMMAND) as record:
            scores = {name: math.nan if score is None else float(score) for name, score in record["scores"].items()}
            protocol = Protocol(**record["protocol"])
            return cls(protocol, int(record["pairs"]), int(record["points"]), scores, parse_model_info(record))

    def list_score_sections(self) -> list[dict[Metric, float]]:
        """Return the scores by table section. The per-class scores of a metric follow their mean."""
        return [
            {
                Metric(title + name.removeprefix(key).replace("/", ": "), unit): score
                for key, (title, unit) in section.items()
                for name, score in self.scores.items()
                if name.partition("/")[0] == key
            }
            for section in _TABLE_SECTIONS
        ]

    def get_conditions(self) -> dict[str, Any]:
        return {"protocol": self.protocol.model_dump(exclude={"preset"}), "pairs": self.pairs, "points": self.points}

    def __rich__(self) -> Group:
        table = Table("Metric", box=box.ROUNDED)
        table.add_column("Score", justify="right")
        for section in self.list_score_sections():
            for metric, score in section.items():
                if not math.isnan(score):
                    table.add_row(metric.title, f"{score:.{metric.unit.decimals}f}")
            table.add_section()
        return Group(
            table,
            Text(f"Pairs: {self.pairs:,}. Points with true flow: {self.points:,}."),
            Text(self.protocol.describe()),
            Text(describe_model(self.model)),
        )
