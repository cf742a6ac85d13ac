"""Candidate scores: how likely each voxel is to be part of an object."""

from typing import NamedTuple

import torch
from torch import Tensor

from mink_core.geometry.batched import invert_transforms, transform_by_id
from mink_core.ops.segments import scatter_rows
from mink_flow.clustering.ego_vehicle import find_ego_vehicle
from mink_flow.config import FlowConfig
from mink_flow.frames.components import MAX_VEHICLE_HEIGHT_M
from mink_flow.frames.encoding import FrameBatch
from mink_flow.frames.window import FrameWindow

_MAX_RAY_DISTANCE_M = 0.2
_PARTIAL_VEHICLE_FRACTION = 0.75
"""Of `cluster_threshold`: the mean score at which a vehicle-sized component becomes a candidate as a whole."""


class Candidates(NamedTuple):
    ego_motions: Tensor
    """(B, 4, 4) float64: what aligns the source with the target for clustering."""
    source_scores: Tensor
    """(V,): 0 for ground and for the ego vehicle."""
    target_scores: Tensor
    static_matches: Tensor
    """(V,): for each target voxel, the source voxel at the same static position, or -1."""


def compute_candidate_scores(window: FrameWindow, ego_motions: Tensor, config: FlowConfig) -> Candidates:
    """Raise the foreground probabilities where a voxel violates the other scan's free space."""
    source, target, pairs = window.source, window.target, window.pairs
    translations, match_distance = ego_motions[:, :3, 3], config.clusters.match_distance
    if config.ego_motion == "learned":
        identity = torch.eye(4, dtype=ego_motions.dtype, device=ego_motions.device)
        ego_motions = torch.where(pairs.has_background_cluster[:, None, None], identity, ego_motions)
    source_in_target = transform_by_id(ego_motions, source.non_ground_ids, source.points)
    target_in_source = transform_by_id(invert_transforms(ego_motions), target.non_ground_ids, target.points)
    matches, _ = source.scene.non_ground_grid.query_nearest(target_in_source, target.non_ground_ids, match_distance)

    source_scores, target_scores = (frames.foreground * (frames.non_ground_ids >= 0) for frames in (source, target))
    if config.clusters.unexplained:
        # Most source voxels are some target voxel's match, and need no search of their own.
        query_ids = scatter_rows(source.non_ground_ids, matches, -1)
        is_matched = target.scene.non_ground_grid.query_nearest(source_in_target, query_ids, match_distance)[0] >= 0
        source_scores = _raise_scores(
            source, target, source_scores, source_in_target, is_matched | (query_ids < 0), config
        )
        target_scores = _raise_scores(target, source, target_scores, target_in_source, matches >= 0, config)

    extent = config.clusters.ego_vehicle_extent
    ego_vehicle = find_ego_vehicle(source, target, pairs.rig_transforms, translations, pairs.is_in_sensor_frame, extent)
    source_scores = scatter_rows(source_scores, ego_vehicle, 0)
    rig_inverse = invert_transforms(pairs.rig_transforms)
    ego_vehicle = find_ego_vehicle(target, source, rig_inverse, translations, pairs.is_in_sensor_frame, extent)
    return Candidates(ego_motions, source_scores, scatter_rows(target_scores, ego_vehicle, 0), matches)


def _raise_scores(
    frames: FrameBatch,
    other: FrameBatch,
    scores: Tensor,
    points_in_other: Tensor,
    is_matched: Tensor,
    config: FlowConfig,
) -> Tensor:
    is_skipped = is_matched | (scores >= 0.5) | (frames.heights >= MAX_VEHICLE_HEIGHT_M)
    visibility = other.scene.rays.query_visibility(points_in_other, frames.non_ground_ids.masked_fill(is_skipped, -1))
    scores = scores.masked_fill(
        (visibility[:, 0] > config.clusters.min_free_depth) & (visibility[:, 2] < _MAX_RAY_DISTANCE_M), 1
    )
    is_vehicle = frames.components.find_partial_vehicles(
        scores, _PARTIAL_VEHICLE_FRACTION * config.clusters.cluster_threshold
    )
    return scores + config.clusters.foreground_threshold * is_vehicle
