"""Upright minimum-area bounding boxes of groups of points."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mink_core.kernels import Array, element_kernel, float32, uint64
from mink_core.ops.sorting import Groups, group_by_key

_YAW_COUNT = 18
_YAW_STEP_RAD = math.pi / 2 / _YAW_COUNT


class Boxes(NamedTuple):
    centers: Tensor
    """(G, 3)."""
    sizes: Tensor
    """(G, 3): length, width and height, where the length is at least the width."""
    yaws: Tensor
    """(G,): the direction of the length in radians, in steps of 5 degrees."""


def fit_group_boxes(points: Tensor, groups: Groups) -> Boxes:
    """Fit a box to each group of `points` (N, 3) float32. An empty group's box is not finite."""
    candidates = points.new_empty(len(groups.keys), _YAW_COUNT, 7)
    grouped_points = points.index_select(0, groups.order)
    _fit_candidate_boxes(candidates.numel() // 7, grouped_points, groups.offsets, boxes=candidates.view(-1, 7))
    best = (candidates[..., 3] * candidates[..., 4]).argmin(1)
    boxes = candidates.take_along_dim(best[:, None, None], 1)[:, 0]
    return Boxes(boxes[:, :3], boxes[:, 3:6], boxes[:, 6])


def fit_boxes(points: np.ndarray, group_ids: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return float64 centers, sizes and yaws for each distinct value of `group_ids` (N,), ascending, on the host."""
    tensor = torch.from_numpy(np.ascontiguousarray(points, np.float32))
    return tuple(values.double().numpy() for values in fit_group_boxes(tensor, group_by_key(torch.tensor(group_ids))))


@element_kernel(_YAW_COUNT)
def _fit_candidate_boxes(index: int, points: Array, offsets: Array, boxes: Array) -> None:
    group, yaw = index // _YAW_COUNT, float32(index % _YAW_COUNT) * _YAW_STEP_RAD
    cos, sin = math.cos(yaw), math.sin(yaw)
    min_u = min_v = min_z = float32(np.inf)
    max_u = max_v = max_z = float32(-np.inf)
    for row in range(offsets[group], offsets[group + 1]):
        x, y, z = points[uint64(row), 0], points[uint64(row), 1], points[uint64(row), 2]
        u, v = cos * x + sin * y, cos * y - sin * x
        min_u, min_v, min_z = u if u < min_u else min_u, v if v < min_v else min_v, z if z < min_z else min_z
        max_u, max_v, max_z = u if u > max_u else max_u, v if v > max_v else max_v, z if z > max_z else max_z
    u, v, length, width = 0.5 * (min_u + max_u), 0.5 * (min_v + max_v), max_u - min_u, max_v - min_v
    if width > length:
        length, width, yaw = width, length, yaw - float32(_YAW_COUNT) * _YAW_STEP_RAD
    boxes[index, 0], boxes[index, 1], boxes[index, 2] = cos * u - sin * v, sin * u + cos * v, 0.5 * (min_z + max_z)
    boxes[index, 3], boxes[index, 4], boxes[index, 5], boxes[index, 6] = length, width, max_z - min_z, yaw
