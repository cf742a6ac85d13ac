"""Patches: small cubes of voxels. Residuals are measured for each voxel, and the networks read their patch means."""

from typing import NamedTuple

from torch import Tensor

from mink_core.ops.column_grid import ColumnGrid, build_column_grid
from mink_core.ops.segments import Segments, gather_rows
from mink_core.ops.voxels import voxelize_points
from mink_flow.frames.encoding import FrameBatch

PATCH_SIZE_VOXELS = 2.5
_AXIS_BITS = 14
"""Leaves 21 bits of a patch's key for its cluster."""


class Patches(NamedTuple):
    """M voxels in P patches, sorted by cluster, then by patch. Positions are in the target's canonical frame."""

    voxel_indices: Tensor
    """(M,): among the frame batch's voxels."""
    points: Tensor
    """(M, 3)."""
    features: Tensor
    """(M, C): the backbone's."""
    voxel_segments: Segments
    """The voxels of each patch."""
    centers: Tensor
    """(P, 3)."""
    cluster_ids: Tensor
    """(P,)."""
    pair_ids: Tensor
    """(P,)."""
    voxel_grid: ColumnGrid
    center_grid: ColumnGrid


def pool_patches(
    frames: FrameBatch, voxel_indices: Tensor, points: Tensor, cluster_ids: Tensor, voxel_size: float
) -> Patches:
    """Pool the listed voxels, at `points` (M, 3), cluster by cluster. A cluster id of -1 leaves a voxel out."""
    cubes = voxelize_points(points, cluster_ids, PATCH_SIZE_VOXELS * voxel_size, _AXIS_BITS)
    segments = Segments.from_sizes(cubes.groups.sizes)
    order = gather_rows(cubes.groups.order.long(), segments.get_row_indices(), -1)
    voxel_indices, points = gather_rows(voxel_indices, order, -1), gather_rows(points, order)
    voxel_pair_ids = gather_rows(frames.voxels.batch_ids, voxel_indices, -1)
    pair_ids = gather_rows(voxel_pair_ids, segments.get_first_rows(), -1)
    grids = index_patches(points, voxel_pair_ids, cubes.centroids, pair_ids, frames.frame_count)
    features = gather_rows(frames.features, voxel_indices)
    return Patches(voxel_indices, points, features, segments, cubes.centroids, cubes.batch_ids, pair_ids, *grids)


def index_patches(
    points: Tensor, voxel_pair_ids: Tensor, centers: Tensor, pair_ids: Tensor, pair_count: int
) -> tuple[ColumnGrid, ColumnGrid]:
    """Return the grids of the voxels and of the patch centers."""
    return build_column_grid(points, voxel_pair_ids, pair_count), build_column_grid(centers, pair_ids, pair_count)
