"""The paper's steps from clusters to their motions. The points of a cloud are its voxels' centroids."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from mink_core.geometry.batched import apply_transforms, make_translations, transform_by_id
from mink_core.ops.column_grid import build_column_grid
from mink_core.ops.kabsch import fit_rigid_transforms
from mink_core.ops.segments import Segments, gather_rows, scatter_rows
from mink_flow.clustering.foreground import ClusterBatch
from mink_flow.config import FlowConfig
from mink_flow.model.hypotheses import Hypotheses, MotionState
from mink_flow.model.paper.cost_layer import CloudFeatures, CostVolume, PaperCostLayer
from mink_flow.model.paper.sampling import INTERPOLATION_NEIGHBOR_COUNT, Neighborhoods, PointPyramid, gather_features
from mink_flow.model.paper.update import CenterResiduals, CenterUpdate, PaperUpdate

_MIN_FIT_WEIGHT = 1e-3
_ROTATION_REGULARIZATION_M2 = 0.05


class EncodedClouds(NamedTuple):
    """The M rows are the voxels of the clusters' patches."""

    clusters: ClusterBatch
    source: CloudFeatures
    target: CloudFeatures
    cost: CostVolume
    rows: Segments
    """The rows of each cluster."""
    row_neighborhoods: Neighborhoods
    """(3, M): each row's nearest centers."""
    is_fitted: Tensor
    """(M,): every row of an object, and those of the background that are centers and not foreground."""
    voxel_cluster_ids: Tensor
    """(V,): -1 for a source voxel that is in no cluster."""


class PaperState(NamedTuple):
    """After the initial flow, or after an update."""

    motions: Tensor
    """(C, 4, 4): each cluster's motion, which follows the clusters' `ego_motions`."""
    rigid_flow: Tensor
    """(M, 3): under `motions`."""
    raw_flow: Tensor
    """(M, 3): before the rigid fit."""
    update: CenterUpdate


@dataclass(frozen=True)
class PaperModel:
    """A `MotionModel`. It estimates one hypothesis for every cluster, and ignores the tracks' predictions."""

    config: FlowConfig
    cost: PaperCostLayer
    update: PaperUpdate

    def encode_clusters(self, clusters: ClusterBatch) -> EncodedClouds:
        source, target, patches = clusters.window.source, clusters.window.target, clusters.patches
        source_points = transform_by_id(clusters.ego_motions, source.voxels.batch_ids, source.points)
        source_cloud, target_cloud = (
            self.cost.extract_features(
                PointPyramid.from_voxels(points, frames.non_ground_ids, frames.frame_count, self.config.center_count)
            )
            for points, frames in ((source_points, source), (target.points, target))
        )
        cost = self.cost(source_cloud, target_cloud, self._compute_search_radii(clusters))

        pyramid, cluster_ids = source_cloud.pyramid, gather_rows(patches.cluster_ids, patches.voxel_segments.ids, -1)
        grid = build_column_grid(pyramid.centers.flatten(0, 1), _get_pair_ids(pyramid), source.frame_count)
        pair_ids = gather_rows(clusters.pair_ids, cluster_ids, -1)
        nearest = grid.query_knn(patches.points, pair_ids, INTERPOLATION_NEIGHBOR_COUNT).clamp_min(0).T.contiguous()
        neighborhoods = Neighborhoods(nearest, gather_features(pyramid.centers, nearest) - patches.points)

        is_background = source.foreground < self.config.clusters.foreground_threshold
        is_center = torch.zeros_like(is_background).index_fill_(0, pyramid.center_indices.flatten(), True)
        is_fitted = gather_rows(is_center & is_background, patches.voxel_indices) | gather_rows(
            ~clusters.is_background, cluster_ids
        )
        voxel_cluster_ids = scatter_rows(torch.full_like(source.non_ground_ids, -1), patches.voxel_indices, cluster_ids)
        rows = Segments(clusters.voxel_offsets, cluster_ids)
        return EncodedClouds(
            clusters, source_cloud, target_cloud, cost, rows, neighborhoods, is_fitted, voxel_cluster_ids
        )

    def propose_motions(
        self, encoded: EncodedClouds, _is_selected: Tensor, _predicted_translations: Tensor | None, /
    ) -> PaperState:
        update = self.update.compute_initial_update(encoded.source.pyramid, encoded.cost)
        flow = torch.zeros_like(encoded.clusters.patches.points)
        identities = make_translations(flow.new_zeros(encoded.rows.segment_count, 3))
        return self.fit_motions(PaperState(identities, flow, flow, update), encoded, update)

    def prune_hypotheses(self, state: PaperState, _encoded: EncodedClouds, /) -> PaperState:
        return state

    def compute_residuals(self, state: PaperState, encoded: EncodedClouds) -> CenterResiduals:
        pyramid, target = encoded.source.pyramid, encoded.clusters.window.target
        if self.config.updates == "cost_volume":
            warped_cloud = pyramid.with_points(pyramid.points + _compute_voxel_flow(state, encoded))
            search_radii = self._compute_search_radii(encoded.clusters)
            return CenterResiduals(*self.cost(self.cost.extract_features(warped_cloud), encoded.target, search_radii))
        warped = (pyramid.centers + _compute_center_flow(state, encoded)).flatten(0, 1)
        nearest = target.scene.non_ground_grid.query_knn(warped, _get_pair_ids(pyramid), 1)
        errors = (warped - gather_rows(target.points, nearest[:, 0])) * (nearest >= 0)
        return CenterResiduals(encoded.cost.context, errors.view(pyramid.centers.shape))

    def refine_flow(self, state: PaperState, encoded: EncodedClouds, residuals: CenterResiduals) -> CenterUpdate:
        """Only the hidden state carries a gradient from the previous update."""
        flow, previous = _compute_center_flow(state, encoded), state.update
        return self.update(encoded.source, residuals, flow, previous.hidden, previous.confidence_logits.detach())

    def fit_motions(self, state: PaperState, encoded: EncodedClouds, update: CenterUpdate) -> PaperState:
        """Upsample the flow change and the confidence to the voxels, and fit each cluster by weighted Kabsch."""
        center_values = torch.cat([update.flow_change, update.confidence_logits.sigmoid()], 2)
        flow_change, confidence = encoded.row_neighborhoods.interpolate(center_values).split([3, 1], 1)
        points, flow = encoded.clusters.patches.points, state.rigid_flow.detach()
        warped, weights = points + flow, (confidence[:, 0] + _MIN_FIT_WEIGHT) * encoded.is_fitted
        changes = fit_rigid_transforms(warped, warped + flow_change, weights, encoded.rows, _ROTATION_REGULARIZATION_M2)
        motions = changes @ state.motions.detach()
        rigid_flow = apply_transforms(encoded.rows.broadcast(motions[:, :3]), points) - points
        return PaperState(motions, rigid_flow, flow + flow_change, update)

    def select_best_hypotheses(self, state: PaperState, encoded: EncodedClouds) -> MotionState:
        hypotheses, motions = Hypotheses.from_clusters(encoded.clusters), state.motions.detach()
        flow = hypotheses.compute_flow(motions)
        return MotionState(hypotheses, motions, flow, flow, flow.new_ones(len(motions)), None)

    def _compute_search_radii(self, clusters: ClusterBatch) -> Tensor:
        return self.config.max_speed * clusters.window.pairs.dt


def _get_pair_ids(pyramid: PointPyramid) -> Tensor:
    """Return (N * B,): the pair of each flattened center."""
    center_count, pair_count = pyramid.center_indices.shape
    return torch.arange(pair_count, device=pyramid.centers.device).repeat(center_count)


def _compute_voxel_flow(state: PaperState, encoded: EncodedClouds) -> Tensor:
    """Return (V, 3): the source voxels' rigid flow, without a gradient. It is zero outside the clusters."""
    motions = state.motions.detach()
    displacements = motions - torch.eye(4, device=motions.device)
    return transform_by_id(displacements, encoded.voxel_cluster_ids, encoded.source.pyramid.points)


def _compute_center_flow(state: PaperState, encoded: EncodedClouds) -> Tensor:
    return gather_features(_compute_voxel_flow(state, encoded), encoded.source.pyramid.center_indices)
