"""The evaluation protocol: the estimator's input, and the points that are scored."""

import zlib
from typing import Any, Literal, Self

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from mink_core.config.base import Settings
from mink_core.errors import InputError
from mink_core.scan import Scan, ScanPair
from mink_flow.evaluation.classes import ClassNumbering

_PAPER_PRESET = {"ground": True, "box": None, "depth": (1.5, 35.0), "points": 8192, "limit": "input"}
PRESETS: dict[str, dict[str, Any]] = {
    "paper": _PAPER_PRESET,
    "paper_without_ground": _PAPER_PRESET | {"ground": False},
    "argoverse2": {"classes": "av2", "ego_motion": "true", "every": 5},
    "semantickitti_mos": {"ground": True, "box": None},
}


class Protocol(Settings):
    """By default the estimator receives complete scans, and non-ground points within 50 m are scored."""

    preset: Literal["paper", "paper_without_ground", "argoverse2", "semantickitti_mos"] | None = None
    """Provides the defaults of the other settings."""
    ground: bool = False
    """Whether ground points are selected."""
    ground_below: float | None = None
    """The maximum z of a ground point in meters. None uses the data set's ground mask."""
    box: PositiveFloat | None = 50.0
    """The maximum |x| and |y| of a selected point in meters."""
    depth: tuple[float, float] | None = None
    """The exclusive minimum and maximum x of a selected point in meters."""
    points: PositiveInt | None = None
    """The number of selected points to sample, independently from each scan."""
    seed: NonNegativeInt = 41
    limit: Literal["input", "scores"] = "scores"
    """Whether the point selection applies to the estimator's input, or only to the scores."""
    masks: Literal["predicted", "true"] = "predicted"
    ego_motion: Literal["predicted", "true"] = "predicted"
    classes: ClassNumbering | None = None
    """The data set's class numbering, which the bucket-normalized EPE requires."""
    every: PositiveInt = 1
    """The stride over the pairs of each recording."""

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, values: Any) -> Any:
        values = {"preset": values} if isinstance(values, str) else values
        if not isinstance(values, dict):
            return values
        # `masks: true` may arrive as a boolean, but the setting is the string "true".
        string_values = {key: "true" for key in ("masks", "ego_motion") if values.get(key) is True}
        return PRESETS.get(str(values.get("preset")), {}) | values | string_values

    @model_validator(mode="after")
    def _validate_depth(self) -> Self:
        if self.depth and self.depth[0] >= self.depth[1]:
            raise ValueError(f"depth is {list(self.depth)}, but must be ordered from near to far")
        return self

    def select(self, pair: ScanPair) -> ScanPair:
        """Return the points that the estimator receives, with their ground truth."""
        if self.limit == "scores":
            return pair
        return pair.select(
            self.find_scored_points(pair), self._select_points(pair.target, f"the target of {pair.name}")
        )

    def find_scored_points(self, pair: ScanPair) -> np.ndarray:
        """Return the sorted indices of the source points that are scored."""
        return self._select_points(pair.source, f"the source of {pair.name}")

    def withhold_truth(self, pair: ScanPair) -> ScanPair:
        """Return `pair` without the ground truth that the protocol does not give to the estimator."""
        if self.ego_motion == "true" and pair.ego_motion is None:
            raise InputError(f"The protocol has ego_motion: true, but {pair.name} has no poses.")
        if self.masks == "true" and pair.source.foreground is None:
            raise InputError(f"The protocol has masks: true, but the source of {pair.name} has no labels.")
        source, target = (
            Scan(
                scan.points,
                scan.time,
                point_times=scan.point_times,
                intensity=scan.intensity,
                foreground=scan.foreground if self.masks == "true" else None,
            )
            for scan in (pair.source, pair.target)
        )
        return ScanPair(source, target, pair.dt, pair.ego_motion if self.ego_motion == "true" else None, name=pair.name)

    def describe(self) -> str:
        ground = "ground" if self.ground_below is None else f"ground (z <= {self.ground_below:g} m)"
        selection = [
            f"{self.points} points (seed {self.seed})" if self.points else "all points",
            f"with {ground}" if self.ground else f"without {ground}",
            self.box and f"|x| and |y| <= {self.box:g} m",
            self.depth and f"{self.depth[0]:g} < x < {self.depth[1]:g} m",
        ]
        clauses = [
            "Scored on " + ", ".join(part for part in selection if part),
            "the estimator sees " + ("only such points" if self.limit == "input" else "whole scans"),
            f"{self.masks} masks",
            f"{self.ego_motion} ego-motion",
            "every pair" if self.every == 1 else f"one pair in {self.every} of each recording",
        ]
        return "; ".join(clauses) + "."

    def _select_points(self, scan: Scan, name: str) -> np.ndarray:
        points = scan.points
        selected_mask = np.isfinite(points).all(1)
        if self.box is not None:
            selected_mask &= (np.abs(points[:, :2]) <= self.box).all(1)
        if self.depth is not None:
            selected_mask &= (points[:, 0] > self.depth[0]) & (points[:, 0] < self.depth[1])
        if not self.ground:
            ground = scan.ground if self.ground_below is None else points[:, 2] <= self.ground_below
            if ground is None:
                raise InputError(
                    f"There is no ground mask for {name}; set protocol.ground_below or protocol.ground=true."
                )
            selected_mask &= ~ground
        point_indices = np.flatnonzero(selected_mask)
        if self.points is None or len(point_indices) <= self.points:
            return point_indices
        # The seed includes the name, so the sample is independent of evaluation order and process.
        rng = np.random.default_rng([self.seed, zlib.crc32(name.encode())])
        return np.sort(rng.choice(point_indices, self.points, replace=False))
