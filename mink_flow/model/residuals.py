"""Alignment residuals: how each warped patch lies against the target, in both directions.

Forward, each source voxel finds its nearest target voxel. Backward, each nearby target voxel finds its nearest voxel
of the cluster. That reveals a bus that slides along its own side, where only the ends disagree.
"""

import math
from typing import NamedTuple

import numpy as np
from torch import Tensor

from mink_core.geometry.batched import invert_transforms
from mink_core.geometry.transforms import rotate_vector, transform_point
from mink_core.kernels import (
    Array,
    accumulate,
    device_function,
    element_kernel,
    float32,
    get_lane_count,
    int64,
    local_array,
)
from mink_core.ops.column_grid import find_nearest, find_nearest_among, get_cell_range, get_point_range
from mink_core.ops.segments import gather_rows
from mink_core.ops.visibility import compare_with_rays
from mink_flow.clustering.foreground import ClusterBatch
from mink_flow.model.hypotheses import Hypotheses
from mink_flow.result import NO_OBJECT

SEARCH_RADIUS_M = 1.2
SCALAR_COUNT = 8
"""For each direction: the lengths of the two vectors, three visibility values, the target's foreground probability,
the fraction of matches that something else explains, and the logarithm of the matched fraction."""

_CLOSE_MATCH_DISTANCE_M = 0.2
"""A voxel with a nearer match needs no visibility query."""
_VERTICAL_MARGIN_M = 0.4
_EXPLAINED_WEIGHT = 0.1
"""Of a backward match whose target voxel another cluster explains by being static."""
_RESIDUAL, _NORMAL_RESIDUAL, _LENGTH, _NORMAL_LENGTH, _VISIBILITY = 0, 3, 6, 7, 8
_FOREGROUND, _EXPLAINED, _MATCHED, _CHANNEL_COUNT = 11, 12, 13, 14
_FIXED_POINT_SCALE = float(1 << 24)
"""Backward sums are integers, so that the order of the additions does not change them."""


class AlignmentResiduals(NamedTuple):
    vectors: Tensor
    """(R, 4, 3) in meters: the residual and its part along the normal, forward and then backward. All point in the
    direction in which the cluster should move."""
    scalars: Tensor
    """(R, 2, SCALAR_COUNT)."""


class _Inputs(NamedTuple):
    """The arrays that both kernels read."""

    motions: Tensor
    cluster_ids: Tensor
    pair_ids: Tensor
    row_offsets: Tensor
    points: Tensor
    normals: Tensor
    target_points: Tensor
    target_foreground: Tensor
    target_cluster_ids: Tensor


def compute_alignment_residuals(
    hypotheses: Hypotheses, motions: Tensor, clusters: ClusterBatch, normals: Tensor, is_skipped: Tensor | None = None
) -> AlignmentResiduals:
    """Measure each row under `motions` (H, 4, 4). `normals` (M, 3) belong to the patches' voxels.

    The rows of a hypothesis for which `is_skipped` (H,) is set get zeros.
    """
    source, target, patches = clusters.window.source, clusters.window.target, clusters.patches
    pair_ids, row_count = gather_rows(clusters.pair_ids, hypotheses.cluster_ids, -1), len(hypotheses.patch_indices)
    inputs = _Inputs(
        motions, hypotheses.cluster_ids, pair_ids if is_skipped is None else pair_ids.masked_fill(is_skipped, -1),
        hypotheses.rows.offsets, patches.points, normals, target.points, target.foreground, clusters.target_cluster_ids,
    )  # fmt: skip
    means, bounds = motions.new_zeros(row_count, 2, _CHANNEL_COUNT), motions.new_empty(row_count, 6)
    voxel_offsets, target_grid = patches.voxel_segments.offsets, target.scene.non_ground_grid
    _measure_forward(
        row_count, inputs, hypotheses.rows.ids, hypotheses.patch_indices, voxel_offsets, target_grid, target.scene.rays,
        means=means, bounds=bounds,
    )  # fmt: skip

    inverse_motions = invert_transforms(motions)
    source_from_aligned = gather_rows(invert_transforms(clusters.ego_motions).float(), pair_ids)
    if clusters.measured_from_displaced is not None:
        source_from_aligned = source_from_aligned @ gather_rows(
            clusters.measured_from_displaced, hypotheses.cluster_ids
        )
    source_from_target = source_from_aligned @ inverse_motions
    sums, lane_count = voxel_offsets.new_zeros(row_count * _CHANNEL_COUNT), get_lane_count(motions.device, 512)
    _measure_backward(
        len(motions) * lane_count, inputs, lane_count, bounds, inverse_motions, source_from_target, target_grid,
        patches.voxel_grid, clusters.voxel_offsets, patches.voxel_segments.ids, source.scene.rays, sums=sums,
    )  # fmt: skip
    _normalize_backward(row_count, sums, hypotheses.patch_indices, voxel_offsets, means=means)
    return AlignmentResiduals(means[..., :_LENGTH].reshape(-1, 4, 3), means[..., _LENGTH:])


@device_function
def _measure_match(inputs: Array, hypothesis: int, voxel: int, match: int, values: Array) -> None:
    """Write every channel but visibility, for a source voxel and a target voxel."""
    x, y, z = transform_point(inputs.motions, hypothesis, inputs.points, voxel)
    normals, targets = inputs.normals, inputs.target_points
    nx, ny, nz = rotate_vector(inputs.motions, hypothesis, normals[voxel, 0], normals[voxel, 1], normals[voxel, 2])
    dx, dy, dz = targets[match, 0] - x, targets[match, 1] - y, targets[match, 2] - z
    along, explainer = dx * nx + dy * ny + dz * nz, inputs.target_cluster_ids[match]
    values[_RESIDUAL], values[_RESIDUAL + 1], values[_RESIDUAL + 2] = dx, dy, dz
    values[_NORMAL_RESIDUAL], values[_NORMAL_RESIDUAL + 1], values[_NORMAL_RESIDUAL + 2] = (
        along * nx,
        along * ny,
        along * nz,
    )
    values[_LENGTH], values[_NORMAL_LENGTH] = math.sqrt(dx * dx + dy * dy + dz * dz), abs(along)
    values[_FOREGROUND], values[_MATCHED] = inputs.target_foreground[match], 1.0
    values[_EXPLAINED] = 1.0 if explainer >= NO_OBJECT and explainer != inputs.cluster_ids[hypothesis] else 0.0


@element_kernel(64)
def _measure_forward(
    row: int, inputs: Array, hypothesis_ids: Array, patch_indices: Array, voxel_offsets: Array, target_grid: Array,
    target_rays: Array, means: Array, bounds: Array,
) -> None:  # fmt: skip
    """Write the row's forward means, and the bounding box of its warped voxels."""
    hypothesis = hypothesis_ids[row]
    if hypothesis < 0 or inputs.pair_ids[hypothesis] < 0:
        return
    pair, values = inputs.pair_ids[hypothesis], local_array(_CHANNEL_COUNT, float32)
    start, stop = voxel_offsets[patch_indices[row]], voxel_offsets[patch_indices[row] + 1]
    weight = 1.0 / float32(max(stop - start, 1))
    for axis in range(3):
        bounds[row, axis], bounds[row, 3 + axis] = np.inf, -np.inf
    for voxel in range(start, stop):
        x, y, z = point = transform_point(inputs.motions, hypothesis, inputs.points, voxel)
        for axis in range(3):
            bounds[row, axis], bounds[row, 3 + axis] = (
                min(bounds[row, axis], point[axis]),
                max(bounds[row, 3 + axis], point[axis]),
            )
        match, distance = find_nearest(target_grid, pair, x, y, z, SEARCH_RADIUS_M)
        for channel in range(_CHANNEL_COUNT):
            values[channel] = SEARCH_RADIUS_M if _LENGTH <= channel <= _NORMAL_LENGTH else 0.0
        if match >= 0:
            _measure_match(inputs, hypothesis, voxel, match, values)
        if distance > _CLOSE_MATCH_DISTANCE_M:
            values[_VISIBILITY], values[_VISIBILITY + 1], values[_VISIBILITY + 2] = compare_with_rays(
                target_rays, pair, x, y, z
            )
        for channel in range(_CHANNEL_COUNT):
            means[row, 0, channel] += weight * values[channel]
    means[row, 0, _MATCHED] = math.log2(1.0 + means[row, 0, _MATCHED])


@element_kernel(1)
def _measure_backward(
    index: int, inputs: Array, lane_count: int, bounds: Array, inverse_motions: Array, source_from_target: Array,
    target_grid: Array, source_grid: Array, cluster_offsets: Array, patch_ids: Array, source_rays: Array, sums: Array,
) -> None:  # fmt: skip
    """Add each target voxel near a warped cluster, unless the background explains it, to its nearest patch's row."""
    hypothesis, lane = index // lane_count, index % lane_count
    pair, first_row, stop_row = (
        inputs.pair_ids[hypothesis],
        inputs.row_offsets[hypothesis],
        inputs.row_offsets[hypothesis + 1],
    )
    if pair < 0 or first_row == stop_row:
        return
    box, values = local_array(6, float32), local_array(_CHANNEL_COUNT, float32)
    for axis in range(3):
        low, high = bounds[first_row, axis], bounds[first_row, 3 + axis]
        for row in range(first_row, stop_row):
            low, high = min(low, bounds[row, axis]), max(high, bounds[row, 3 + axis])
        margin = SEARCH_RADIUS_M if axis < 2 else _VERTICAL_MARGIN_M
        box[axis], box[3 + axis] = low - margin, high + margin
    first_voxel, stop_voxel = (
        cluster_offsets[inputs.cluster_ids[hypothesis]],
        cluster_offsets[inputs.cluster_ids[hypothesis] + 1],
    )
    (first_x, last_x), (first_y, last_y) = (
        get_cell_range(target_grid, box[0], box[3]),
        get_cell_range(target_grid, box[1], box[4]),
    )
    # Lanes take the box's voxels in turn, across the strips of the grid.
    cell_x, position, stop = first_x - 1, lane, 0
    while True:
        while position >= stop and cell_x < last_x:
            cell_x += 1
            start, next_stop = get_point_range(target_grid, pair, cell_x, first_y, last_y)
            position, stop = position - stop + start, next_stop
        if position >= stop:
            return
        match, height = int64(target_grid.indices[position]), target_grid.points[position, 2]
        position += lane_count
        if inputs.target_cluster_ids[match] == NO_OBJECT or not box[2] < height < box[5]:
            continue
        x, y, z = transform_point(inverse_motions, hypothesis, inputs.target_points, match)
        voxel, distance = find_nearest_among(source_grid, pair, x, y, z, SEARCH_RADIUS_M, first_voxel, stop_voxel)
        if voxel < 0 or first_row + patch_ids[voxel] - patch_ids[first_voxel] >= stop_row:
            continue
        _measure_match(inputs, hypothesis, voxel, match, values)
        visibility = (0.0, 0.0, 0.0)
        if distance > _CLOSE_MATCH_DISTANCE_M:
            x, y, z = transform_point(source_from_target, hypothesis, inputs.target_points, match)
            visibility = compare_with_rays(source_rays, pair, x, y, z)
        values[_VISIBILITY], values[_VISIBILITY + 1], values[_VISIBILITY + 2] = visibility
        weight = _FIXED_POINT_SCALE * (_EXPLAINED_WEIGHT if values[_EXPLAINED] > 0.0 else 1.0)
        first_sum = (first_row + patch_ids[voxel] - patch_ids[first_voxel]) * _CHANNEL_COUNT
        for channel in range(_CHANNEL_COUNT):
            accumulate(sums, first_sum + channel, int(weight * values[channel]))


@element_kernel()
def _normalize_backward(row: int, sums: Array, patch_indices: Array, voxel_offsets: Array, means: Array) -> None:
    match_count = float32(sums[row * _CHANNEL_COUNT + _MATCHED]) / _FIXED_POINT_SCALE
    if match_count > 0.0:
        scale = 1.0 / (_FIXED_POINT_SCALE * max(match_count, 0.5))
        for channel in range(_MATCHED):
            means[row, 1, channel] = scale * float32(sums[row * _CHANNEL_COUNT + channel])
        voxel_count = voxel_offsets[patch_indices[row] + 1] - voxel_offsets[patch_indices[row]]
        means[row, 1, _MATCHED] = math.log2(1.0 + match_count / float32(voxel_count))
