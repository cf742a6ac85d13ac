"""Semantic segmentation of one scan: preprocess, project to cells, classify, scatter back to the input points."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from mink_core.geometry.transforms import transform_points
from mink_core.preprocessing.pipeline import PreprocessedScan, preprocess_scan
from mink_core.preprocessing.voxel_scan import compute_grid_transform
from mink_core.scan import Scan
from mink_core.sparse.engines import Engine, select_engine
from mink_seg.labels.label_map import IGNORED, LabelMap
from mink_seg.models.semantic import SemanticNetwork


class Segmenter:
    """Predicts a semantic class for each point of a scan.

    The `points` argument of each method is a `Scan`, or an (N, 3) or wider array or tensor whose first three columns
    are x, y and z in meters, with z up. Results are in the order of the input points. A point is invalid if it is not
    finite, or if the range filter removes it.
    """

    def __init__(self, network: SemanticNetwork, engine: Engine, checks: bool = True) -> None:
        """With `checks`, a scan that fails the unit or up-axis validation raises InputError."""
        self.network = network.to(engine.device).eval()
        self.engine = engine
        self.checks = checks

    @classmethod
    def load(
        cls,
        path: str | Path = "default",
        device: str | torch.device = "auto",
        engine: str = "auto",
        checks: bool = True,
        allow_plugins: str | Iterable[str] = (),
    ) -> Self:
        """Load a weights file, or the shipped weights if `path` is "default".

        A file that refers to a plug-in is refused, unless `allow_plugins` has its import path.
        """
        return cls(SemanticNetwork.from_file(path, allow_plugins=allow_plugins), select_engine(engine, device), checks)

    @property
    def classes(self) -> LabelMap:
        """The label map that the weights were trained with."""
        return self.network.config.classes

    def __call__(self, points: Any) -> np.ndarray:
        """Return (N,) int32 label ids in the label map's `output` numbering: SemanticKITTI for the shipped weights."""
        return self.classes.map_classes_to_ids(self.classify(points))

    @torch.no_grad()
    def classify(self, points: Any, name: str = "The scan") -> np.ndarray:
        """Return (N,) indices into `classes.names`, with -1 for invalid points. `name` is used in error messages."""
        logits, point_to_cell = self._compute_logits(points, name)
        return np.append(logits.cpu().numpy().argmax(1), IGNORED)[point_to_cell]

    @torch.no_grad()
    def predict_probabilities(self, points: Any, name: str = "The scan") -> np.ndarray:
        """Return (N, C) float32 probabilities of `classes.names`, with zeros for invalid points."""
        logits, point_to_cell = self._compute_logits(points, name)
        return np.pad(logits.softmax(1).cpu().numpy(), [(0, 1), (0, 0)])[point_to_cell]

    @torch.no_grad()
    def predict_keep_probabilities(self, points: Any) -> np.ndarray | None:
        """Return the (N,) probabilities that the ASM mask keeps each point, with NaN for invalid points.

        Returns None if the weights have no mask.
        """
        if self.network.mask is None:
            return None
        scan = preprocess_scan(points, "The scan", self.checks)
        projection = self.network.project_points(scan.points, _select_pixels(points, scan))
        probabilities = self.network.mask.predict_keep_probabilities(projection.cells, self.network, self.engine)
        return scan.scatter_to_input_points(probabilities[projection.point_to_cell], np.nan)

    def _compute_logits(self, points: Any, name: str) -> tuple[Tensor, np.ndarray]:
        """Return the (M, C) logits of the scan's cells, and the (N,) cell of each point, with -1 for invalid points."""
        scan = preprocess_scan(points, name, self.checks)
        level_points = scan.points
        if self.network.config.supports_flow:  # On the voxel grid of scene flow, both give the same labels.
            level_points = transform_points(compute_grid_transform(level_points), level_points)
        projection = self.network.project_points(level_points, _select_pixels(points, scan))
        logits = self.network.compute_logits([projection.cells], self.engine)
        return logits, scan.scatter_to_input_points(projection.point_to_cell, -1)


def _select_pixels(points: Any, scan: PreprocessedScan) -> np.ndarray | None:
    return points.pixels[scan.point_indices] if isinstance(points, Scan) and points.pixels is not None else None
