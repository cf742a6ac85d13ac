"""The structures of a batch of frames that stand apart in bird's-eye view."""

from typing import NamedTuple

from torch import Tensor

from mink_core.ops.boxes import fit_group_boxes
from mink_core.ops.capacity import can_skip
from mink_core.ops.components import group_bev_components
from mink_core.ops.segments import compute_frame_weights, gather_rows, scatter_rows
from mink_core.ops.sorting import Groups, find_nonzero
from mink_core.ops.voxels import Voxels

MAX_VEHICLE_HEIGHT_M = 4.5

_MIN_VEHICLE_LENGTH_M, _MAX_VEHICLE_LENGTH_M, _MAX_VEHICLE_WIDTH_M = 4.0, 22.0, 4.0
_MIN_BODY_HEIGHT_M, _MAX_BODY_HEIGHT_M = 0.4, 2.5
"""Above the curbs and below the branches, a vehicle has a gap all around it."""


class Components(NamedTuple):
    voxel_indices: Tensor
    """(K,): the non-ground voxels below MAX_VEHICLE_HEIGHT_M."""
    groups: Groups
    """Of `voxel_indices`: those that are connected in bird's-eye view."""
    is_vehicle_sized: Tensor
    """(G,): whether a component has the footprint of a large vehicle."""

    @classmethod
    def from_voxels(cls, points: Tensor, non_ground_ids: Tensor, heights: Tensor) -> "Components":
        indices = find_nonzero((non_ground_ids >= 0) & (heights < MAX_VEHICLE_HEIGHT_M))
        low_points, low_heights = gather_rows(points, indices), gather_rows(heights, indices)
        is_solid = (low_heights > _MIN_BODY_HEIGHT_M) & (low_heights < _MAX_BODY_HEIGHT_M)
        groups = group_bev_components(low_points, gather_rows(non_ground_ids, indices, -1), is_solid)
        lengths, widths, _ = fit_group_boxes(low_points, groups).sizes.unbind(1)
        is_vehicle_sized = (
            (lengths > _MIN_VEHICLE_LENGTH_M) & (lengths < _MAX_VEHICLE_LENGTH_M) & (widths < _MAX_VEHICLE_WIDTH_M)
        )
        return cls(indices, groups, is_vehicle_sized)

    def find_partial_vehicles(self, scores: Tensor, min_mean_score: float) -> Tensor:
        """Return the mask (V,) of the voxels whose vehicle-sized component has a mean of `scores` (V,) above a limit.

        The side of a truck looks like a wall, so only its ends may have a high score.
        """
        is_vehicle = self.groups.sum(gather_rows(scores, self.voxel_indices)) > min_mean_score * self.groups.sizes
        is_member = gather_rows(is_vehicle & self.is_vehicle_sized, self.groups.group_ids)
        return scatter_rows(scores.new_zeros(len(scores), dtype=is_member.dtype), self.voxel_indices, is_member)


def find_isolated_objects(voxels: Voxels, heights: Tensor, foreground: Tensor, frame_count: int) -> Tensor:
    """Return the mask (V,) of the scans whose background was subtracted, so that the segmenter has no context.

    A tenth of such a scan is recognized as foreground, and hardly any of it is a structure larger than a vehicle.
    """
    frame_weights = compute_frame_weights(voxels.batch_ids, frame_count)
    is_possible = frame_weights @ foreground > 0.1
    if not can_skip(is_possible):
        groups = group_bev_components(voxels.centroids, voxels.batch_ids, voxels.batch_ids >= 0)
        lengths, widths, _ = fit_group_boxes(voxels.centroids, groups).sizes.unbind(1)
        is_large = (lengths > _MAX_VEHICLE_LENGTH_M) | (widths > _MAX_VEHICLE_WIDTH_M)
        is_large |= groups.compute_maxima(heights) > MAX_VEHICLE_HEIGHT_M
        is_possible &= frame_weights @ gather_rows(is_large, groups.group_ids).float() < 0.03
    return gather_rows(is_possible, voxels.batch_ids)
