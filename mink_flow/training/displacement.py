"""Self-generated motion: static clusters are displaced in the source, and their flow becomes the way back.

The target scan and the rays of both scans stay as they were measured, so sampling, occlusion and free space are those
of a real object that moves relative to the sensor.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from mink_core.geometry.batched import invert_transforms, make_transforms, transform_by_id
from mink_core.ops.boxes import Boxes, fit_group_boxes
from mink_core.ops.segments import gather_rows
from mink_core.ops.sorting import group_by_key
from mink_flow.clustering.foreground import UNASSIGNED, ClusterBatch
from mink_flow.clustering.patches import index_patches
from mink_flow.training.targets import PatchTargets
from mink_flow.training.teacher.trajectories import make_yaw_rotations

_MIN_FOREGROUND_WEIGHT = 0.1
"""Some background is displaced too, because a segmenter misses objects on a sensor that it has not seen."""
_MIN_VEHICLE_WIDTH_M, _MAX_VEHICLE_WIDTH_M = 1.3, 2.6
"""A shorter box moves in any direction, and a longer one along its length. One in between may be a front or a rear."""
_SPEED_RANGE_M_S, _MAX_WALKING_SPEED_M_S, _WALKING_FRACTION = (0.6, 25.0), 2.5, 0.6
_HEADING_STD_RAD, _SLOPE_STD, _CURVATURE_STD_RAD_M, _MAX_YAW_RATE_RAD_S = 0.07, 0.015, 0.05, 0.6
_STATIC_MATCH_DISTANCE_M = 0.3


def displace_static_clusters(targets: PatchTargets, probability: float) -> PatchTargets:
    """Displace each cluster that is known to be static, with `probability` times its mean foreground probability."""
    clusters = targets.clusters
    patches, segments, window = clusters.patches, clusters.patch_segments, clusters.window
    voxel_cluster_ids = patches.voxel_segments.broadcast(patches.cluster_ids)
    foreground = segments.mean(patches.voxel_segments.mean(window.source.foreground[patches.voxel_indices]))
    is_static = segments.sum((~targets.is_known | targets.is_dynamic).float()) == 0
    is_drawn = torch.rand_like(foreground) < probability * foreground.clamp_min(_MIN_FOREGROUND_WEIGHT)
    is_displaced = is_static & is_drawn & ~clusters.is_background

    boxes = fit_group_boxes(patches.points, group_by_key(voxel_cluster_ids))
    motions = _draw_motions(boxes, window.pairs.dt[clusters.pair_ids] * is_displaced)
    displaced_from_measured = invert_transforms(motions)
    points = transform_by_id(displaced_from_measured, voxel_cluster_ids, patches.points)
    centers = transform_by_id(displaced_from_measured, patches.cluster_ids, patches.centers)
    voxel_grid, center_grid = index_patches(
        points, clusters.pair_ids[voxel_cluster_ids], centers, patches.pair_ids, targets.pair_count
    )
    clusters = clusters._replace(
        patches=patches._replace(points=points, centers=centers, voxel_grid=voxel_grid, center_grid=center_grid),
        measured_from_displaced=motions,
    )
    clusters = clusters._replace(target_cluster_ids=_match_displaced_clusters(clusters, is_displaced))
    return replace(targets, clusters=clusters, flow=targets.flow + patches.centers - centers)


def _draw_motions(boxes: Boxes, dt: Tensor) -> Tensor:
    """Return (C, 4, 4): a motion over `dt` (C,) seconds that suits each box."""
    lengths = boxes.sizes[:, 0]
    direction, speed_quantiles, type_quantiles = torch.rand(3, len(dt), device=dt.device)
    heading_noise, slope_noise, curvature_noise, curvature_scale = torch.randn(4, len(dt), device=dt.device)
    is_small, direction_count = lengths < _MIN_VEHICLE_WIDTH_M, torch.where(lengths > _MAX_VEHICLE_WIDTH_M, 2, 4)
    turns = torch.where(is_small, direction, (direction * direction_count).floor() / direction_count)
    headings = boxes.yaws + 2 * math.pi * turns + _HEADING_STD_RAD * heading_noise

    min_speed, max_speed = _SPEED_RANGE_M_S
    max_speeds = torch.where(is_small & (type_quantiles < _WALKING_FRACTION), _MAX_WALKING_SPEED_M_S, max_speed)
    speeds = min_speed + (max_speeds - min_speed) * speed_quantiles.square()
    yaw_rates = _MAX_YAW_RATE_RAD_S * (_CURVATURE_STD_RAD_M * curvature_noise * curvature_scale * speeds).tanh()
    translations = torch.stack([headings.cos(), headings.sin(), _SLOPE_STD * slope_noise], 1) * (speeds * dt)[:, None]
    rotations = make_yaw_rotations(yaw_rates * dt)
    return make_transforms(rotations, translations + (boxes.centers - (rotations @ boxes.centers[..., None])[..., 0]))


def _match_displaced_clusters(clusters: ClusterBatch, is_displaced: Tensor) -> Tensor:
    """Return `target_cluster_ids` as the clustering would have found them for the displaced source."""
    patches, target, cluster_ids = clusters.patches, clusters.window.target, clusters.target_cluster_ids
    is_stale = gather_rows(is_displaced, cluster_ids.clamp_min(-1))
    query_ids = target.non_ground_ids.masked_fill(~is_stale, -1)
    nearest, _ = patches.voxel_grid.query_nearest(target.points, query_ids, _STATIC_MATCH_DISTANCE_M)
    matched_ids = gather_rows(patches.voxel_segments.broadcast(patches.cluster_ids), nearest, UNASSIGNED)
    return torch.where(is_stale, matched_ids, cluster_ids)
