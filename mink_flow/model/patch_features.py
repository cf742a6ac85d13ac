"""Geometric features of each patch before any motion. All are invariant to a rotation of the frame about z."""

from typing import NamedTuple

import torch
from torch import Tensor

from mink_core.geometry.batched import make_transforms, make_translations, transform_by_id
from mink_core.ops.normals import MINOR_AXIS_STD, NORMAL_STD, NormalEstimator
from mink_core.ops.segments import gather_rows
from mink_flow.clustering.foreground import ClusterBatch
from mink_flow.model.hypotheses import Hypotheses
from mink_flow.model.residuals import AlignmentResiduals, compute_alignment_residuals

PATCH_FEATURE_COUNT = 13


class PatchFeatures(NamedTuple):
    """One row for each of P patches."""

    scalars: Tensor
    """(P, PATCH_FEATURE_COUNT)."""
    directions: Tensor
    """(P, 3, 3): the mean normal, the line of sight, and the offset from the cluster's center over its radius."""
    normal_information: Tensor
    """(P, 3, 3): the mean of n n^T, which gives the directions in which the patch constrains a translation."""
    static_vectors: Tensor
    static_scalars: Tensor

    @property
    def static_residuals(self) -> AlignmentResiduals:
        """Under the hypothesis that nothing moves."""
        return AlignmentResiduals(self.static_vectors, self.static_scalars)

    def select(self, patch_indices: Tensor) -> "PatchFeatures":
        return PatchFeatures(*(gather_rows(values, patch_indices) for values in self))


def compute_patch_features(clusters: ClusterBatch) -> tuple[PatchFeatures, Tensor]:
    """Return the features, and the normals (M, 3) of the patches' voxels, which face the sensor."""
    window, patches, segments = clusters.window, clusters.patches, clusters.patch_segments
    source, indices, viewpoints = window.source, patches.voxel_indices, window.target.viewpoints
    surface = NormalEstimator.from_grid(
        source.points, source.non_ground_ids, source.frame_count, source.scene.non_ground_grid
    )
    surface.fit_planes(indices)
    planes, voxel_pair_ids = gather_rows(surface.planes, indices), gather_rows(source.non_ground_ids, indices, -1)
    rotations = make_transforms(clusters.ego_motions[:, :3, :3], torch.zeros_like(clusters.ego_motions[:, :3, 3]))
    normals = transform_by_id(rotations, voxel_pair_ids, planes[:, :3])
    faces_away = _compute_dot_product(normals, patches.points - gather_rows(viewpoints, voxel_pair_ids)) > 0
    normals = torch.where(faces_away[:, None], -normals, normals)

    voxel_scalars = [
        gather_rows(source.foreground, indices),
        gather_rows(source.heights, indices) / 2,
        20 * planes[:, NORMAL_STD],
        8 * planes[:, MINOR_AXIS_STD],
        gather_rows(source.beam_counts, indices).clamp_min(1).log() / 2,
    ]
    outer_products = (normals[:, :, None] * normals[:, None]).flatten(1)
    means = patches.voxel_segments.mean(torch.cat([torch.stack(voxel_scalars, 1), normals, outer_products], 1))
    mean_scalars, mean_normals, normal_information = means.split([5, 3, 9], dim=1)

    offsets = patches.centers - segments.broadcast(segments.mean(patches.centers))
    radii = segments.broadcast(segments.mean(_compute_dot_product(offsets[:, :2], offsets[:, :2])).sqrt()) + 0.1
    sight_lines = patches.centers - gather_rows(viewpoints, patches.pair_ids)
    ranges = _compute_dot_product(sight_lines, sight_lines).sqrt() + 0.1
    sight_lines, offsets = sight_lines / ranges[:, None], offsets / radii[:, None]
    patch_scalars = [
        patches.voxel_segments.sizes.log() / 2,
        segments.broadcast(segments.sizes).log() / 2 - 1.5,
        radii.log(),
        ranges.log() - 3,
        gather_rows((window.pairs.dt / 0.1).log(), patches.pair_ids),
        mean_normals[:, 2],
        _compute_dot_product(mean_normals, sight_lines),
        _compute_dot_product(offsets[:, :2], offsets[:, :2]).sqrt(),
    ]
    scalars = torch.cat([mean_scalars, torch.stack(patch_scalars, 1)], 1).clamp(-4, 4)
    identities = make_translations(offsets.new_zeros(len(clusters.pair_ids), 3))
    static = compute_alignment_residuals(Hypotheses.from_clusters(clusters), identities, clusters, normals)
    directions = torch.stack([mean_normals, sight_lines, offsets], 1)
    return PatchFeatures(scalars, directions, normal_information.reshape(-1, 3, 3), *static), normals


def _compute_dot_product(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(1)
