"""The host's part of inference: it uploads scans, launches the two device stages, and builds the result."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mink_core.geometry.transforms import invert_transform, validate_transform
from mink_core.kernels import is_cuda_target_available
from mink_core.kernels.precompile import expect_kernels
from mink_core.ops.graph_runner import GraphRunner
from mink_core.ops.transfer import download
from mink_core.preprocessing.pipeline import PreprocessedScan
from mink_core.registration.cloud import RegistrationCloud
from mink_core.registration.evidence import Evidence, measure_evidence
from mink_core.registration.observability import UncertainPose
from mink_core.registration.register import register_clouds
from mink_core.scan import Scan
from mink_core.sparse.engines import Engine
from mink_flow.config import FlowConfig
from mink_flow.ego_motion.estimation import EgoMotion, estimate_ego_motion
from mink_flow.ego_motion.prediction import EgoMotionPrediction, resolve_ego_motion
from mink_flow.ego_motion.validation import Overlap, validate_overlap
from mink_flow.frames.canonical import CanonicalScan, CanonicalTransforms, canonicalize_scan, upload_scans
from mink_flow.frames.encoding import FrameBatch, encode_frames
from mink_flow.frames.window import FrameWindow, PairPrior, convert_to_input, upload_pairs
from mink_flow.model.hypotheses import MotionState
from mink_flow.model.network import EncodedClusters, FlowNetwork
from mink_flow.model.object_motion import ClusterMotions, read_cluster_motions
from mink_flow.objects import ObjectMotions, attach_semantic_labels, build_flow_result
from mink_flow.result import FlowResult
from mink_flow.tracking.association import Association, TrackPrior
from mink_flow.tracking.tracker import Tracker

KERNEL_SIGNATURE_FILE = Path(__file__).with_name("kernel_signatures.jsonl")
_NO_EVIDENCE_M2 = 0.1
"""An ego-motion with a larger variance is arbitrary along some direction."""


class SceneMotion(NamedTuple):
    ego_motion: EgoMotion
    encoded: EncodedClusters
    association: Association | None
    states: list[MotionState]
    """For the losses: after the initial flow and, if gradients are enabled, after each update."""
    final: MotionState
    """With one hypothesis for each selected cluster."""


@dataclass(frozen=True)
class EncodedFrame:
    """One scan of a pair or a stream."""

    name: str
    time: float | None
    pose: np.ndarray | None
    preprocessed: PreprocessedScan
    canonical: CanonicalScan
    batch: FrameBatch


class _Download(NamedTuple):
    ego_motions: Tensor
    """What the clusters were aligned with."""
    ego_motion: EgoMotion
    evidence: Evidence
    viewpoints: Tensor
    clusters: ClusterMotions
    association: Association | None
    point_to_voxel: Tensor
    foreground: Tensor
    class_indices: Tensor


class Pipeline:
    def __init__(
        self, network: FlowNetwork, engine: Engine, estimate_motion: Callable[..., SceneMotion],
        is_padded: bool | None = None,
    ) -> None:  # fmt: skip
        """With `is_padded`, the default on CUDA, each of the two stages synchronizes with the host once."""
        self._network, self._device, self._estimate_motion = network, engine.device, estimate_motion
        self._is_padded = (
            engine.device.type == "cuda" and is_cuda_target_available() if is_padded is None else is_padded
        )
        self._run_encoder: Callable[..., Any] = partial(
            encode_frames, network.background, engine, network.config.ground_clearance
        )
        self._run_estimator: Callable[..., Any] = self._run_motion_stage
        if engine.device.type == "cpu":
            expect_kernels(KERNEL_SIGNATURE_FILE)
        if self._is_padded:
            self._run_encoder = GraphRunner(self._run_encoder, False, can_capture=engine.name == "builtin")
            self._run_estimator = GraphRunner(self._run_estimator, True, can_capture=network.config.is_capturable)

    @property
    def config(self) -> FlowConfig:
        return self._network.config

    @torch.no_grad()
    def encode_scan(
        self, scan: Scan, name: str, checks: bool, previous: CanonicalTransforms | None = None,
        foreground_labels: np.ndarray | None = None,
    ) -> EncodedFrame:  # fmt: skip
        """`foreground_labels` (N,), from 0 to 1, replace the network's probabilities."""
        canonical, preprocessed = canonicalize_scan(scan, name, checks, previous)
        pose = None if scan.pose is None else validate_transform(scan.pose, f"{name}'s pose")
        if foreground_labels is not None:
            canonical = replace(canonical, foreground=foreground_labels[preprocessed.point_indices].astype(np.float32))
        batch = self._run_encoder(upload_scans([canonical], self._device, self._is_padded))
        return EncodedFrame(name, scan.time, pose, preprocessed, canonical, batch)

    @torch.no_grad()
    def estimate_flow(
        self, source: EncodedFrame, target: EncodedFrame, dt: float, checks: bool, *,
        ego_motion: np.ndarray | None = None, prediction: EgoMotionPrediction | None = None,
        tracker: Tracker | None = None, iteration_count: int | None = None,
    ) -> FlowResult:  # fmt: skip
        """`ego_motion`, between the input frames, or else the scans' poses, is kept exactly.

        `prediction` is an initial pose, and stands in along any direction that the scans do not determine. If a check
        fails, `tracker` is unchanged.
        """
        has_poses = source.pose is not None and target.pose is not None
        if ego_motion is None and source.pose is not None and target.pose is not None:
            ego_motion = invert_transform(target.pose) @ source.pose
        is_known, config = ego_motion is not None, self._network.config
        prior = prediction.motion if prediction and not is_known else ego_motion
        has_background_cluster = not is_known and config.ego_motion != "registered"
        pair = PairPrior(source.canonical, target.canonical, dt, prior, is_known, has_background_cluster)
        tracks = tracker.upload_prior(self._device) if tracker else None
        estimate = self._estimate_pair(source, target, pair, tracks, iteration_count)
        pair_name = f"{source.name} and {target.name.replace('The ', 'the ')}"
        if checks:
            measure_registered = partial(self._measure_registered_overlap, source, target, pair) if is_known else None
            overlap = Overlap(*estimate.evidence.counts[0].tolist())
            validate_overlap(overlap, pair_name, dt, has_poses, measure_registered, config.registration)

        covariance, predicted_ego_motion, replacement = np.zeros((6, 6)), None, None
        if not is_known:
            arrays = (*estimate.ego_motion.registration, estimate.evidence.information, estimate.viewpoints)
            registered = UncertainPose.from_information(*(values.numpy()[0] for values in arrays))
            covariance, predicted_ego_motion = resolve_ego_motion(
                registered, pair, prediction, config.registration.max_std, pair_name if checks else None
            )
            replacement = predicted_ego_motion
            if replacement is None and not has_background_cluster and np.diag(covariance)[:2].max() > _NO_EVIDENCE_M2:
                replacement = self._register_with_vehicles(source, target, pair)
        if replacement is not None:
            pair = PairPrior(source.canonical, target.canonical, dt, replacement, True, False)
            estimate = self._estimate_pair(source, target, pair, tracks, iteration_count)

        objects = ObjectMotions.from_clusters(estimate.clusters, estimate.ego_motions[0].numpy())
        if tracker and estimate.association:
            objects = tracker.update(objects, estimate.association, dt)
        canonical_from_target = target.canonical.transforms.canonical_from_input
        if ego_motion is None:
            ego_motion = convert_to_input(source.canonical, target.canonical, objects.ego_motion)
        voxels = estimate.point_to_voxel.numpy(), estimate.foreground.numpy()
        result = build_flow_result(objects, source.preprocessed, *voxels, ego_motion, canonical_from_target, dt)
        result = attach_semantic_labels(
            result, self._network.background.config.classes, source.preprocessed, voxels[0],
            estimate.class_indices.numpy(),
        )  # fmt: skip
        return replace(
            result,
            deskewed=bool(estimate.ego_motion.is_deskewed.numpy()[0]),
            ego_motion_covariance=covariance,
            ego_motion_predicted=predicted_ego_motion is not None,
        )

    def _estimate_pair(
        self, source: EncodedFrame, target: EncodedFrame, pair: PairPrior, tracks: TrackPrior | None,
        iteration_count: int | None,
    ) -> _Download:  # fmt: skip
        window = FrameWindow((source.batch, target.batch), upload_pairs([pair], self._device))
        return download(self._run_estimator(window, tracks, iteration_count))

    def _run_motion_stage(
        self, window: FrameWindow, tracks: TrackPrior | None, iteration_count: int | None
    ) -> _Download:
        motion = self._estimate_motion(self._network, window, tracks, iteration_count)
        clusters = motion.encoded.clusters
        return _Download(
            clusters.ego_motions,
            motion.ego_motion,
            measure_evidence(window.source.cloud, window.target.cloud, motion.ego_motion.registration.poses),
            window.source.viewpoints,
            read_cluster_motions(motion.final, clusters, self._network.config.decide_static),
            motion.association,
            window.source.voxels.groups.group_ids,
            window.source.foreground,
            window.source.class_logits.argmax(1),
        )

    def _register_with_vehicles(self, source: EncodedFrame, target: EncodedFrame, pair: PairPrior) -> np.ndarray:
        """Return the best guess for a pair that static structure does not determine: that most vehicles are parked."""
        source_cloud, target_cloud = (
            RegistrationCloud.from_points(
                frames.cloud.surface.points, frames.voxels.batch_ids, frames.viewpoints, frames.heights,
                0.6 + 0.4 * frames.cloud.static_weights,
            )
            for frames in (source.batch, target.batch)
        )  # fmt: skip
        pairs = upload_pairs([pair], self._device)
        registration = register_clouds(
            source_cloud, target_cloud, pairs.dt, pairs.max_dt, pairs.ego_motion_priors, ~pairs.is_ego_motion_known,
            self.config.registration,
        )  # fmt: skip
        return convert_to_input(source.canonical, target.canonical, registration.poses[0].cpu().numpy())

    def _measure_registered_overlap(self, source: EncodedFrame, target: EncodedFrame, pair: PairPrior) -> Overlap:
        pairs = upload_pairs([pair._replace(ego_motion=None, is_ego_motion_known=False)], self._device)
        window = FrameWindow((source.batch, target.batch), pairs)
        poses = estimate_ego_motion(window, self._network.config.registration)[1].registration.poses
        return Overlap(*measure_evidence(source.batch.cloud, target.batch.cloud, poses).counts[0].tolist())
