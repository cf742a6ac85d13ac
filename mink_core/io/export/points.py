"""Writers of PLY point clouds and SemanticKITTI label files."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from plyfile import PlyData, PlyElement

from mink_core.io.atomic import atomic_write

PLY_COMMENT = "mink-flow; metres"
"""Marks a PLY file as a result. The spelling is part of the file format: reruns compare files byte by byte."""


def write_ply(path: Path, points: np.ndarray, fields: Mapping[str, np.ndarray], comment: str = "") -> None:
    """Write the finite rows of `points` (N, 3) and of each field (N,) as a binary little-endian PLY file.

    Field names get the prefix `scalar_`, which makes CloudCompare load them as scalar fields.
    """
    table = build_point_table(points, {f"scalar_{name}": values for name, values in fields.items()})
    comments = [comment.encode("ascii", "replace").decode()] if comment else []
    with atomic_write(path) as file:
        PlyData([PlyElement.describe(table, "vertex")], byte_order="<", comments=comments).write(file)


def build_point_table(points: np.ndarray, fields: Mapping[str, np.ndarray]) -> np.ndarray:
    """Pack the finite rows of `points` (N, 3) and of each field (N,) into a structured array.

    x, y and z are float64 if `points` is float64. All other columns are float32.
    """
    coordinate_dtype = "<f8" if points.dtype == np.float64 else "<f4"
    finite_mask = np.isfinite(points).all(1)
    dtype = [*((axis, coordinate_dtype) for axis in "xyz"), *((name, "<f4") for name in fields)]
    table = np.empty(finite_mask.sum(), dtype)
    for name, values in (dict(zip("xyz", points.T, strict=True)) | dict(fields)).items():
        table[name] = values[finite_mask]
    return table


def write_labels(path: Path, labels: np.ndarray, dtype: str = "<u4") -> None:
    """Write `labels` (N,) as a headerless array. SemanticKITTI uses `<u4`, and nuScenes-lidarseg uses `u1`."""
    with atomic_write(path) as file:
        file.write(labels.astype(dtype).tobytes())
