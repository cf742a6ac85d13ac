"""Approximate sensor positions, for visibility queries."""

import torch
from torch import Tensor

from mink_core.ops.segments import compute_frame_weights

_SENSOR_HEIGHT_M = 1.8


def estimate_viewpoints(points: Tensor, frame_ids: Tensor, heights: Tensor, sensor_xy: Tensor) -> Tensor:
    """Return (B, 3), for `points` (N, 3) with their `heights` (N,) above the ground, and `sensor_xy` (B, 2).

    The input origin may be at the sensor or on the ground below it, so the height comes from the nearby ground.
    """
    x, y, z = points.unbind(1)
    squared_distances = (x - sensor_xy[:, :1]).square() + (y - sensor_xy[:, 1:]).square()
    weights = compute_frame_weights(frame_ids, len(sensor_xy), (squared_distances + 25).square().reciprocal())
    return torch.cat([sensor_xy, (weights * (z - heights)).sum(1, keepdim=True) + _SENSOR_HEIGHT_M], 1)
