"""Association of a stream's clusters with its tracks, by the overlap of their patches."""

from typing import NamedTuple

import torch
from torch import Tensor

from mink_core.geometry.batched import invert_transforms, transform_by_id
from mink_core.ops.column_grid import build_column_grid
from mink_core.ops.segments import gather_rows
from mink_flow.clustering.foreground import ClusterBatch


class TrackPrior(NamedTuple):
    """T tracks with K patches, in the source's canonical frame. The batch holds one pair."""

    patch_centers: Tensor
    """(K, 3)."""
    patch_track_indices: Tensor
    """(K,)."""
    velocities: Tensor
    """(T, 3)."""
    is_dynamic: Tensor
    """(T,)."""


class Association(NamedTuple):
    track_indices: Tensor
    """(C,): the track that shares the most patches with each cluster, or -1."""
    overlaps: Tensor
    """(C,): the number of those patches."""
    translations: Tensor
    """(C, 3): at the track's velocity, in the target's canonical frame; NaN without a track."""
    dynamic_translations: Tensor
    """(C, 3): the same, and NaN for a static track too."""


def associate_tracks(clusters: ClusterBatch, tracks: TrackPrior, match_distance: float) -> Association:
    patches, cluster_count, track_count = clusters.patches, len(clusters.pair_ids), len(tracks.velocities)
    grid = build_column_grid(tracks.patch_centers, tracks.patch_track_indices.clamp_max(0), 1)
    queries = transform_by_id(invert_transforms(clusters.ego_motions), patches.pair_ids, patches.centers)
    nearest, _ = grid.query_nearest(queries, patches.pair_ids, match_distance)
    patch_tracks = gather_rows(tracks.patch_track_indices, nearest, -1)
    counts = nearest.new_zeros(cluster_count * track_count)
    counts.index_add_(0, (patches.cluster_ids * track_count + patch_tracks).clamp_min(0), (patch_tracks >= 0).long())
    # The last of equal overlaps wins.
    best = (
        counts.view(cluster_count, track_count) * track_count + torch.arange(track_count, device=counts.device)
    ).amax(1)
    overlaps = best // track_count
    track_indices = (best % track_count).masked_fill_((overlaps == 0) | clusters.is_background, -1)

    velocities = gather_rows(tracks.velocities, track_indices, torch.nan)
    translations = (velocities[:, None] * clusters.ego_motions[0, :3, :3].float()).sum(2) * clusters.window.pairs.dt
    is_static = ~gather_rows(tracks.is_dynamic, track_indices)
    return Association(track_indices, overlaps, translations, translations.masked_fill(is_static[:, None], torch.nan))
