"""Labels the scans of one clip: registers each with the next, and fits its clusters to the scans around it."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mink_core.errors import InputError
from mink_core.geometry.transforms import compute_rigid_flow, invert_transform, transform_points
from mink_core.ops.segments import scatter_rows
from mink_core.ops.transfer import upload
from mink_core.preprocessing.pipeline import PreprocessedScan
from mink_core.registration.evidence import measure_evidence
from mink_core.scan import Scan
from mink_core.sparse.engines import Engine
from mink_flow.clustering.foreground import ClusterBatch
from mink_flow.config import MAX_DT_S
from mink_flow.ego_motion.validation import Overlap, validate_overlap
from mink_flow.estimator import find_clusters
from mink_flow.frames.canonical import CanonicalScan, canonicalize_scan, upload_scans
from mink_flow.frames.encoding import FrameBatch, encode_frames
from mink_flow.frames.window import FrameWindow, PairPrior, convert_to_input, upload_pairs
from mink_flow.model.network import FlowNetwork
from mink_flow.training.teacher.cluster_fit import fit_clusters
from mink_flow.training.teacher.trajectories import ContextScan, Trajectories

_CONTEXT_SCAN_COUNT, _MAX_CONTEXT_TIME_S = 3, 0.65
"""On each side of the labeled scan. The adjacent scans are used whatever their time."""


@dataclass(frozen=True, eq=False)
class ScanLabels:
    """The C clusters of one scan, with K of its points. Every other point is static."""

    dt: float
    """Seconds to the next scan."""
    next_from_scan: np.ndarray
    """(4, 4): the ego-motion to the next scan."""
    clusters_from_scan: np.ndarray
    """(4, 4): to the frame of the trajectories."""
    point_indices: np.ndarray
    cluster_ids: np.ndarray
    """(K,)."""
    centers: np.ndarray
    parameters: np.ndarray
    """As in `Trajectories`; zero for a static cluster and NaN for an unknown one."""

    def compute_flow(self, points: np.ndarray, target_from_source: np.ndarray, dt: float) -> np.ndarray:
        """Return the (N, 3) flow of the scan's `points` over `dt` seconds, ego-motion included."""
        motions = Trajectories(torch.from_numpy(self.centers), torch.from_numpy(self.parameters)).compute_motions(dt)
        transforms = target_from_source @ invert_transform(self.clusters_from_scan) @ motions.numpy()
        transforms = transforms.astype(np.float32)[self.cluster_ids]
        members = points[self.point_indices]
        warped = np.einsum("nij,nj->ni", transforms[:, :3, :3], transform_points(self.clusters_from_scan, members))
        flow = compute_rigid_flow(target_from_source, points)
        flow[self.point_indices] = warped + transforms[:, :3, 3] - members
        return flow


class _Frame(NamedTuple):
    scan: Scan
    time: float
    canonical: CanonicalScan
    preprocessed: PreprocessedScan
    batch: FrameBatch


class _Pair(NamedTuple):
    source: _Frame
    dt: float
    clusters: ClusterBatch
    next_from_scan: np.ndarray
    """Between the input frames."""


@torch.no_grad()
def label_scans(
    network: FlowNetwork, engine: Engine, scans: Iterable[Scan], name: str, checks: bool
) -> Iterator[ScanLabels | None]:
    """Yield the labels of each of `scans` but the last, or None if it does not overlap the next. They need times.

    Of `network`, only the segmenter and the cost layer are used: its votes are the initial velocities.
    """
    frames = _encode_scans(network, engine, scans, name, checks)
    pairs = (_register_frames(network, source, target) for source, target in pairwise(frames))
    # The pair to label is in the middle, and the last pair's target is its farthest later scan.
    window: deque[_Pair | None] = deque([None] * _CONTEXT_SCAN_COUNT, maxlen=2 * _CONTEXT_SCAN_COUNT)
    for pair in chain(pairs, [None] * (_CONTEXT_SCAN_COUNT - 1)):
        window.append(pair)
        if len(window) == window.maxlen:
            earlier, later = [*window][:_CONTEXT_SCAN_COUNT], [*window][_CONTEXT_SCAN_COUNT:]
            yield later[0] and _label_source(network, later[0], _collect_context(earlier[::-1], later))


def _encode_scans(
    network: FlowNetwork, engine: Engine, scans: Iterable[Scan], name: str, checks: bool
) -> Iterator[_Frame]:
    transforms = None
    for scan in scans:
        assert scan.time is not None
        canonical, preprocessed = canonicalize_scan(scan, f"A scan of {name}", checks and not transforms, transforms)
        points, transforms = upload_scans([canonical], engine.device), canonical.transforms
        batch = encode_frames(network.background, engine, network.config.ground_clearance, points)
        yield _Frame(scan, scan.time, canonical, preprocessed, batch)


def _register_frames(network: FlowNetwork, source: _Frame, target: _Frame) -> _Pair | None:
    if not 0 < (dt := target.time - source.time) <= MAX_DT_S:
        return None
    poses = source.scan.pose, target.scan.pose
    initial_pose = None if poses[0] is None or poses[1] is None else invert_transform(poses[1]) @ poses[0]
    prior = PairPrior(source.canonical, target.canonical, dt, initial_pose, False, False)
    window = FrameWindow((source.batch, target.batch), upload_pairs([prior], source.batch.points.device))
    ego_motion, clusters = find_clusters(window, network.config)
    evidence = measure_evidence(source.batch.cloud, target.batch.cloud, ego_motion.registration.poses)
    try:
        validate_overlap(Overlap(*evidence.counts[0].tolist()), "", dt, False, None, network.config.registration)
    except InputError:
        return None
    next_from_scan = convert_to_input(source.canonical, target.canonical, ego_motion.transforms[0].cpu().numpy())
    return _Pair(source, dt, clusters, next_from_scan)


def _collect_context(earlier: list[_Pair | None], later: list[_Pair | None]) -> list[ContextScan]:
    """Return the scans around the source of `later[0]`, nearest first. Both lists lead away from it."""
    assert later[0] is not None
    scans, source_from_clusters = [], invert_transform(_get_ego_motion(later[0]))
    for pairs, is_later in ((later, True), (earlier, False)):
        time, transform = 0.0, source_from_clusters
        for gap, pair in enumerate(pairs):
            if pair is None or (gap and abs(time) + pair.dt > _MAX_CONTEXT_TIME_S):
                break
            window, ego_motion = pair.clusters.window, _get_ego_motion(pair)
            time += pair.dt if is_later else -pair.dt
            transform = (ego_motion if is_later else invert_transform(ego_motion)) @ transform
            frames = window.target if is_later else window.source
            scan_from_clusters = upload(transform.astype(np.float32), frames.points.device)
            scans.append(
                ContextScan(time, scan_from_clusters, frames.points, frames.scene.non_ground_grid, frames.scene.rays)
            )
    return sorted(scans, key=lambda scan: abs(scan.time))


def _get_ego_motion(pair: _Pair) -> np.ndarray:
    """Between the canonical frames."""
    return pair.clusters.ego_motions[0].cpu().numpy()


def _label_source(network: FlowNetwork, pair: _Pair, context: list[ContextScan]) -> ScanLabels:
    clusters, model, source = pair.clusters, network.motion_model, pair.source
    encoded = model.encode_clusters(clusters)
    votes = model.propose_motions(encoded, clusters.pair_ids >= 0, None)
    velocities = votes.hypotheses.rows.mean(votes.rigid_flow) / pair.dt
    fit = fit_clusters(clusters, encoded.normals, votes.hypotheses.cluster_ids, velocities, context)
    unmoved = torch.where(fit.is_static, 0, torch.nan)
    parameters = torch.where(fit.is_dynamic[:, None], fit.trajectories.parameters, unmoved[:, None])
    cluster_ids = _find_point_clusters(clusters).cpu().numpy()
    cluster_ids = np.append(cluster_ids, -1)[source.preprocessed.inverse_indices]
    point_indices = np.flatnonzero(cluster_ids >= 0)
    return ScanLabels(
        pair.dt,
        pair.next_from_scan,
        _get_ego_motion(pair) @ source.canonical.transforms.canonical_from_input,
        point_indices.astype(np.int32),
        cluster_ids[point_indices].astype(np.int32),
        fit.trajectories.centers.cpu().numpy(),
        parameters.cpu().numpy(),
    )


def _find_point_clusters(clusters: ClusterBatch) -> Tensor:
    """Return the cluster of each canonical source point, or -1."""
    patches, voxels = clusters.patches, clusters.window.source.voxels
    member_ids = patches.voxel_segments.broadcast(patches.cluster_ids)
    return scatter_rows(torch.full_like(voxels.batch_ids, -1), patches.voxel_indices, member_ids)[
        voxels.groups.group_ids
    ]
