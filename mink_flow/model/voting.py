"""Hough voting: each cluster's patches vote for its likely translations. No motion is always the first hypothesis."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from mink_core.kernels import Array, accumulate, device_function, element_kernel, float32, get_lane_count, uint64
from mink_core.ops.column_grid import get_cell_window, get_point_range
from mink_core.ops.segments import gather_rows
from mink_core.ops.sorting import find_nonzero
from mink_flow.clustering.foreground import ClusterBatch
from mink_flow.model.correlation import TEMPERATURE

_PEAK_COUNT = 3
_BIN_SIZE_M = 0.25
_MIN_HYPOTHESIS_DISTANCE_M = 0.4
_MIN_SUPPORT = 0.35
_UNIFORM_VOTE_FRACTION = 0.25
"""This part of each vote ignores the descriptors, for objects unlike any that they were trained on."""
_EXPLAINED_WEIGHT = 0.25
"""Of a target patch that another cluster explains by being static, such as the next car in a parked row."""
_PREDICTED_SUPPORT = 0.5
_MAX_SEARCH_RADIUS_M = 40.0
_HEIGHT_TOLERANCE_M, _MAX_SLOPE = 0.35, 0.06
_FIXED_POINT_SCALE = float(1 << 30)
"""Votes are integers, so that the order of the additions does not change their sum."""


class Proposals(NamedTuple):
    cluster_ids: Tensor
    """(H,), ascending."""
    translations: Tensor
    """(H, 3)."""
    support: Tensor
    """(H,): votes, as a fraction of the best peak's."""


def vote_for_translations(
    clusters: ClusterBatch, is_selected: Tensor, descriptors: Tensor, target_descriptors: Tensor, max_speed: float,
    predicted_translations: Tensor | None,
) -> Proposals:  # fmt: skip
    """Propose translations for the clusters that `is_selected` (C,) lists. A background cluster gets only zero.

    `predicted_translations` (C, 3), from tracking, adds one more for each cluster, except where it is NaN.
    """
    pairs, patches, targets = clusters.window.pairs, clusters.patches, clusters.target_patches
    size = 2 * int(min(max_speed * pairs.max_dt, _MAX_SEARCH_RADIUS_M) / _BIN_SIZE_M) + 7
    radii, cluster_count = (max_speed * pairs.dt).clamp_max(_MAX_SEARCH_RADIUS_M), len(is_selected)
    # The grid's order makes the candidates of a patch contiguous in memory.
    order = targets.center_grid.indices.long()
    # A patch takes the cluster id of its last voxel.
    last_voxels = gather_rows(targets.voxel_indices, gather_rows(targets.voxel_segments.offsets[1:], order) - 1, -1)
    candidates = _Candidates(
        gather_rows(target_descriptors, order), gather_rows(clusters.target_cluster_ids, last_voxels)
    )
    votes, lane_count = order.new_zeros(cluster_count, size, size), get_lane_count(order.device, 512)
    pair_ids = clusters.pair_ids.masked_fill(~is_selected | clusters.is_background, -1)
    _accumulate_votes(
        cluster_count * lane_count, lane_count, pair_ids, clusters.patch_segments.offsets, patches.centers, descriptors,
        targets.center_grid, candidates, radii, size, votes=votes.view(-1),
    )  # fmt: skip

    smoothed = votes.float()
    for axis in (1, 2):
        smoothed = smoothed + 0.5 * (smoothed.roll(1, axis) + smoothed.roll(-1, axis))
    translations, support = (
        radii.new_zeros(cluster_count, _PEAK_COUNT + 2, 3),
        radii.new_full((cluster_count, _PEAK_COUNT + 2), -1),
    )
    if predicted_translations is None:
        predicted_translations = radii.new_full((cluster_count, 3), torch.nan)
    _find_peaks(
        cluster_count, votes, is_selected, clusters.is_background, predicted_translations,
        smoothed=smoothed.flatten(1), translations=translations, support=support,
    )  # fmt: skip
    slots = find_nonzero(support.flatten() >= 0)
    return Proposals(
        slots // support.shape[1], gather_rows(translations.flatten(0, 1), slots), gather_rows(support.flatten(), slots)
    )


class _Candidates(NamedTuple):
    descriptors: Tensor
    cluster_ids: Tensor


@element_kernel(1)
def _accumulate_votes(
    index: int, lane_count: int, pair_ids: Array, patch_offsets: Array, centers: Array, descriptors: Array, grid: Array,
    candidates: Array, radii: Array, size: int, votes: Array,
) -> None:  # fmt: skip
    """Each patch spreads one vote over its candidates. The first pass finds the normalization, the second votes."""
    cluster, pair = index // lane_count, pair_ids[index // lane_count]
    if pair < 0:
        return
    radius, center_bin = radii[pair], float32(size // 2)
    for patch in range(patch_offsets[cluster] + index % lane_count, patch_offsets[cluster + 1], lane_count):
        x, y, z = centers[patch, 0], centers[patch, 1], centers[patch, 2]
        (first_x, last_x), (first_y, last_y) = get_cell_window(grid, x, y, radius)
        total, count = 1e-30, 0.0
        for is_voting in range(2):
            for cell_x in range(first_x, last_x + 1):
                start, stop = get_point_range(grid, pair, cell_x, first_y, last_y)
                for position in range(start, stop):
                    other = uint64(position)
                    dx, dy, dz = grid.points[other, 0] - x, grid.points[other, 1] - y, grid.points[other, 2] - z
                    distance = math.sqrt(dx * dx + dy * dy)
                    if not ((distance < radius) & (abs(dz) < _HEIGHT_TOLERANCE_M + _MAX_SLOPE * distance)):
                        continue
                    similarity, explainer = 0.0, candidates.cluster_ids[other]
                    for channel in range(descriptors.shape[1]):
                        similarity += descriptors[patch, channel] * candidates.descriptors[other, channel]
                    prior = _EXPLAINED_WEIGHT if explainer >= 0 and explainer != cluster else 1.0
                    correlation = prior * math.exp((similarity - 1.0) / TEMPERATURE) if similarity <= 2.0 else 0.0
                    if is_voting:
                        weight = (
                            1.0 - _UNIFORM_VOTE_FRACTION
                        ) * correlation / total + _UNIFORM_VOTE_FRACTION * prior / count
                        _add_bilinear(
                            votes, cluster, size, dx / _BIN_SIZE_M + center_bin, dy / _BIN_SIZE_M + center_bin, weight
                        )
                    else:
                        total, count = total + correlation, count + 1.0


@device_function
def _add_bilinear(votes: Array, cluster: int, size: int, u: float, v: float, weight: float) -> None:
    row, column = int(u), int(v)
    first_bin, weight = (cluster * size + row) * size + column, _FIXED_POINT_SCALE * weight
    u, v = u - float32(row), v - float32(column)
    accumulate(votes, first_bin, int(weight * (1.0 - u) * (1.0 - v)))
    accumulate(votes, first_bin + 1, int(weight * (1.0 - u) * v))
    accumulate(votes, first_bin + size, int(weight * u * (1.0 - v)))
    accumulate(votes, first_bin + size + 1, int(weight * u * v))


@element_kernel(8)
def _find_peaks(
    cluster: int, votes: Array, is_selected: Array, is_background: Array, predicted: Array,
    smoothed: Array, translations: Array, support: Array,
) -> None:  # fmt: skip
    """Fill a cluster's slots: no motion, the peaks in descending order, and the prediction if it is distinct."""
    if not is_selected[cluster]:
        return
    size, center = votes.shape[1], votes.shape[1] // 2
    static_votes, max_votes, slot = smoothed[cluster, center * size + center], 0.0, 1
    while slot <= _PEAK_COUNT:
        peak, peak_votes = 0, 0.0
        for flat_bin in range(size * size):
            if smoothed[cluster, flat_bin] > peak_votes:
                peak, peak_votes = flat_bin, smoothed[cluster, flat_bin]
        max_votes = max(max_votes, peak_votes)
        if not peak_votes > _MIN_SUPPORT * max_votes:
            break
        row, column = min(max(peak // size, 1), size - 2), min(max(peak % size, 1), size - 2)
        total = moment_x = moment_y = 0.0
        for dx in range(-2, 3):
            for dy in range(-2, 3):
                if 0 <= row + dx < size and 0 <= column + dy < size:
                    smoothed[cluster, (row + dx) * size + column + dy] = 0.0
                if abs(dx) < 2 and abs(dy) < 2:
                    value = float32(votes[cluster, row + dx, column + dy])
                    total, moment_x, moment_y = (
                        total + value,
                        moment_x + float32(dx) * value,
                        moment_y + float32(dy) * value,
                    )
        x, y = (
            _BIN_SIZE_M * (float32(row - center) + moment_x / total),
            _BIN_SIZE_M * (float32(column - center) + moment_y / total),
        )
        if x * x + y * y > _MIN_HYPOTHESIS_DISTANCE_M * _MIN_HYPOTHESIS_DISTANCE_M:
            translations[cluster, slot, 0], translations[cluster, slot, 1], support[cluster, slot] = (
                x,
                y,
                peak_votes / max_votes,
            )
            slot += 1
    support[cluster, 0] = 1.0 if is_background[cluster] else static_votes / (max_votes + 1e-20)

    is_distinct = not is_background[cluster]
    for other in range(slot):
        squared_distance = 0.0
        for axis in range(3):
            difference = predicted[cluster, axis] - translations[cluster, other, axis]
            squared_distance += difference * difference
        is_distinct = is_distinct and squared_distance > _MIN_HYPOTHESIS_DISTANCE_M * _MIN_HYPOTHESIS_DISTANCE_M
    if is_distinct:
        support[cluster, slot] = _PREDICTED_SUPPORT
        for axis in range(3):
            translations[cluster, slot, axis] = predicted[cluster, axis]
