"""Returns from the vehicle that carries the sensor. They travel with it, and are no object of the scene."""

import math

import torch
from torch import Tensor

from mink_core.geometry.batched import transform_by_id
from mink_core.ops.capacity import can_skip
from mink_core.ops.components import group_connected_points
from mink_core.ops.segments import gather_rows
from mink_core.ops.sorting import find_nonzero
from mink_flow.frames.encoding import FrameBatch

_STATIONARY_RADIUS_M = 2.5
"""The outline of a vehicle that does not move, since only motion shows its heading."""
_MIN_TRANSLATION_M = 0.03
_MATCH_DISTANCE_M = 0.25
_ATTACHED_RADIUS_M, _MAX_HOOD_HEIGHT_M = 1.5, 1.0
_CELL_SIZE_M = 0.3


def find_ego_vehicle(
    frames: FrameBatch, other: FrameBatch, rig_transforms: Tensor, translations: Tensor, is_in_sensor_frame: Tensor,
    extent: tuple[float, float],
) -> Tensor:  # fmt: skip
    """Return the indices of voxels, or -1, whose component lies within the outline `extent` and is fixed to the sensor.

    `rig_transforms` (B, 4, 4) take such a point into `other`, and the sensor moves by `translations` (B, 3).
    A car alongside extends beyond the outline, so it stays an object even at the same speed.
    """
    x, y, _ = frames.points.unbind(1)
    search_radius = math.hypot(*extent) + 2 * _MATCH_DISTANCE_M
    indices = find_nonzero((x * x + y * y < search_radius**2) & (frames.non_ground_ids >= 0))
    points, frame_ids = gather_rows(frames.points, indices), gather_rows(frames.non_ground_ids, indices, -1)
    is_near = is_in_sensor_frame[frame_ids] & ((points[:, 2] - frames.viewpoints[frame_ids, 2]).abs() < search_radius)
    frame_ids, radii = frame_ids.masked_fill(~is_near, -1), points[:, :2].norm(dim=1)

    planar = translations[:, :2].float()[frame_ids]
    distances = planar.norm(dim=1)
    along, across = (points[:, :2] * planar).sum(1), points[:, 1] * planar[:, 0] - points[:, 0] * planar[:, 1]
    is_in_box = (along.abs() < extent[0] * distances) & (across.abs() < extent[1] * distances)
    is_inside = is_near & torch.where(distances < _MIN_TRANSLATION_M, radii < _STATIONARY_RADIUS_M, is_in_box)
    if can_skip(is_inside):
        return indices[:0]

    components = group_connected_points(points, frame_ids, _CELL_SIZE_M, frame_ids >= 0)
    queries = transform_by_id(rig_transforms, frame_ids, points)
    matches, _ = other.scene.non_ground_grid.query_nearest(queries, frame_ids, _MATCH_DISTANCE_M)
    flags = torch.stack([~is_inside, matches >= 0, radii <= _ATTACHED_RADIUS_M], 1)
    outside_counts, match_counts, attached_counts = components.sum(flags.float()).unbind(1)
    extents = components.compute_maxima(points[:, 2]) + components.compute_maxima(-points[:, 2])
    # A person who walks behind a small robot is within the outline too, but detached and upright.
    is_follower = (attached_counts == 0) & (extents > _MAX_HOOD_HEIGHT_M)
    is_ego_vehicle = (outside_counts == 0) & (match_counts >= 0.5 * components.sizes) & ~is_follower
    return indices.masked_fill(~gather_rows(is_ego_vehicle, components.group_ids), -1)
