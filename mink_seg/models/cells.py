"""The interface that voxel and range-image networks share.

A cell is the unit that a network classifies: an occupied voxel, or a non-empty pixel of a range image.
In shapes, N is the point count and M the cell count.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from mink_core.nn.stored_network import StoredNetwork
from mink_core.ops.transfer import upload
from mink_core.preprocessing.voxel_scan import VoxelScan
from mink_core.sparse.engines import Engine
from mink_seg.labels.label_map import IGNORED


class Cells(NamedTuple):
    """The cells of one scan."""

    keys: np.ndarray
    """(M,) int64 packed grid coordinates, sorted and unique."""
    positions: np.ndarray
    """(M, 3) in meters, in the sensor frame."""
    heights: np.ndarray
    """(M,) heights above the ground, in meters."""
    input_features: np.ndarray
    """(M, input channels) float32."""
    labels: np.ndarray
    """(M,) class indices, or IGNORED."""

    def select(self, indices_or_mask: np.ndarray) -> "Cells":
        return Cells(*(values[indices_or_mask] for values in self))


@dataclass(frozen=True)
class Projection:
    """The cells of one scan, and the map from its points to those cells."""

    cells: Cells
    point_to_cell: np.ndarray
    """(N,) cell index of each point."""

    @classmethod
    def from_voxel_scan(cls, scan: VoxelScan, input_features: np.ndarray) -> Self:
        """Create one unlabeled cell per voxel. `input_features` is (M, input channels)."""
        cells = Cells(scan.keys, scan.centroids, scan.heights, input_features, np.full(len(scan), IGNORED))
        return cls(cells, scan.point_to_voxel)

    def assign_labels(self, point_labels: np.ndarray) -> Self:
        """Return a copy whose cells are labeled by majority vote over the (N,) class indices `point_labels`.

        IGNORED points do not vote, a cell without votes is IGNORED, and ties go to the lowest class index.
        """
        labeled_mask = point_labels != IGNORED
        # Class c is counted in column c + 1. Column 0 stays empty, so a cell without votes gets -1, which is IGNORED.
        column_count = int(point_labels.max()) + 2
        flat_indices = self.point_to_cell[labeled_mask] * column_count + point_labels[labeled_mask] + 1
        votes = np.bincount(flat_indices, minlength=len(self.cells.keys) * column_count).reshape(-1, column_count)
        return replace(self, cells=self.cells._replace(labels=votes.argmax(1) - 1))


class Projector(Protocol):
    """Projects (N, 3) valid points, in meters in the sensor frame, to cells. Must be picklable for loader workers."""

    def __call__(self, points: np.ndarray, pixels: np.ndarray | None = None) -> Projection:
        """`pixels` is `Scan.pixels` of these points. Only range images use it."""


class CellNetwork(StoredNetwork):
    """A per-cell classifier in two stages, so that adaptation can mask cells between them."""

    project_points: Projector
    embedding_width: int
    class_count: int

    @abstractmethod
    def embed_inputs(self, input_features: Tensor) -> Tensor:
        """Map (M, input channels) features to (M, embedding_width) embeddings.

        The map must be pointwise, so that a masked cell has no effect on the remaining cells.
        """

    @abstractmethod
    def classify_embeddings(self, keys: Sequence[np.ndarray], embeddings: Tensor, engine: Engine) -> Tensor:
        """Map (M, embedding_width) embeddings to (M, class_count) float32 logits.

        `keys` holds `Cells.keys` of each scan in the batch, and M is their total length.
        """

    def compute_logits(self, batch: Sequence[Cells], engine: Engine) -> Tensor:
        """Return (M, class_count) float32 logits for the concatenated cells of all scans in `batch`."""
        embeddings = self.embed_inputs(concatenate_to_device([cells.input_features for cells in batch], engine.device))
        return self.classify_embeddings([cells.keys for cells in batch], embeddings, engine)


def concatenate_to_device(arrays: Sequence[np.ndarray], device: torch.device) -> Tensor:
    return upload(np.concatenate(arrays), device)
