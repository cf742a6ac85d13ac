"""The part of a training step that precedes the cost layer: segmentation, registration, clustering and targets."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from mink_core.ops.transfer import upload
from mink_core.ops.voxels import Voxels
from mink_core.registration.config import RegistrationConfig
from mink_core.sparse.engines import Engine
from mink_flow.ego_motion.estimation import EgoMotion, estimate_ego_motion
from mink_flow.estimator import find_clusters
from mink_flow.frames.canonical import upload_scans
from mink_flow.frames.encoding import FrameBatch, encode_frames
from mink_flow.frames.window import FrameWindow, upload_pairs
from mink_flow.model.network import FlowNetwork
from mink_flow.training.config import FlowRunConfig
from mink_flow.training.samples import TrainingPair
from mink_flow.training.targets import PatchTargets, VoxelTruth
from mink_seg.models.foreground import compute_foreground_loss


class ClusteredPairs(NamedTuple):
    ego_motion: EgoMotion
    targets: PatchTargets
    """It holds the clusters."""
    truth: VoxelTruth | None
    """Only for `architecture: paper`, whose losses are on voxels."""
    foreground_loss: Tensor | None
    """None if the segmenter is frozen."""


def cluster_pairs(
    network: FlowNetwork, engine: Engine, config: FlowRunConfig, batch: list[TrainingPair]
) -> ClusteredPairs:
    device, foreground_loss = engine.device, None
    (source, source_labels), (target, target_labels) = (
        _encode_side(network, engine, config, batch, side) for side in (0, 1)
    )
    if not config.freeze_segmenter:
        logits, labels = torch.cat([source.logits, target.logits]), torch.cat([source_labels, target_labels])
        foreground_loss = compute_foreground_loss(logits, labels)

    with torch.autocast(device.type, enabled=False):
        window = FrameWindow((source, target), upload_pairs([pair.prior for pair in batch], device))
        ego_motions = upload(np.stack([pair.true_ego_motion for pair in batch]), device)
        if config.ego_motion_noise:
            window, registered = _perturb_ego_motions(window, batch, network.config.registration)
            ego_motions = torch.where(ego_motions.isnan(), registered, ego_motions)
        flow = source.voxels.groups.compute_nan_means(_upload_flow(batch, device))
        truth = VoxelTruth(source.points, flow, source_labels, target_labels, ego_motions)
        ego_motion, clusters = find_clusters(window, network.config)
        targets = PatchTargets.from_truth(truth, clusters, ego_motion.transforms)
    return ClusteredPairs(ego_motion, targets, truth if config.model.architecture == "paper" else None, foreground_loss)


def compact_for_cache(pairs: ClusteredPairs) -> ClusteredPairs:
    """Empty the frames' tensors that nothing reads after clustering, which are over half of their memory."""
    clusters = pairs.targets.clusters
    window = clusters.window._replace(frames=tuple(map(_compact_frames, clusters.window.frames)))
    return pairs._replace(targets=replace(pairs.targets, clusters=clusters._replace(window=window)))


def _compact_frames(frames: FrameBatch) -> FrameBatch:
    emptied = tree_map_only(Tensor, lambda values: values.new_empty(0), frames)
    groups = emptied.voxels.groups._replace(offsets=frames.voxels.groups.offsets)
    return frames._replace(
        voxels=frames.voxels._replace(groups=groups),
        features=emptied.features,
        logits=emptied.logits,
        class_logits=emptied.class_logits,
        cloud=emptied.cloud._replace(rays=frames.scene.rays),
        scene_index=emptied.scene._replace(non_ground_grid=frames.scene.non_ground_grid, rays=frames.scene.rays),
    )


def _encode_side(
    network: FlowNetwork, engine: Engine, config: FlowRunConfig, batch: list[TrainingPair], side: int
) -> tuple[FrameBatch, Tensor]:
    """Return the sources (`side` 0) or the targets (1), and each voxel's foreground label or NaN."""
    points = upload_scans([pair.prior.target if side else pair.prior.source for pair in batch], engine.device)
    inputs = points if config.masks == "true" else points._replace(foreground=None)
    noise = partial(_compute_logit_noise, batch, side) if config.mask_noise else None
    with torch.set_grad_enabled(torch.is_grad_enabled() and not config.freeze_segmenter):
        frames = encode_frames(network.background, engine, network.config.ground_clearance, inputs, noise)
    if points.foreground is None:
        return frames, torch.full_like(frames.foreground, torch.nan)
    return frames, frames.voxels.groups.compute_nan_means(points.foreground)


def _perturb_ego_motions(
    window: FrameWindow, batch: list[TrainingPair], config: RegistrationConfig
) -> tuple[FrameWindow, Tensor]:
    """Return the deskewed window with each pair's perturbed ego-motion as a known one, and the unperturbed ones."""
    window, ego_motion = estimate_ego_motion(window, config)
    errors = upload(np.stack([pair.ego_motion_error for pair in batch]), ego_motion.transforms.device)
    pairs = window.pairs._replace(
        ego_motion_priors=errors @ ego_motion.transforms,
        is_ego_motion_known=torch.ones_like(window.pairs.is_ego_motion_known),
        sweep_durations=torch.zeros_like(window.pairs.sweep_durations),
    )
    return window._replace(pairs=pairs), ego_motion.transforms


def _upload_flow(batch: list[TrainingPair], device: torch.device) -> Tensor:
    return torch.cat(
        [
            torch.full(pair.prior.source.points.shape, torch.nan, device=device)
            if pair.flow is None
            else upload(pair.flow, device)
            for pair in batch
        ]
    )


def _compute_logit_noise(batch: list[TrainingPair], side: int, voxels: Voxels) -> Tensor:
    device, frame_ids = voxels.centroids.device, voxels.batch_ids
    waves = upload(np.stack([pair.noise_waves[side] for pair in batch]), device).index_select(0, frame_ids)
    amplitudes = upload(np.array([pair.noise_amplitude for pair in batch], np.float32), device)
    phases = (voxels.centroids[:, :, None] * waves[:, :3]).sum(1) + waves[:, 3]
    return amplitudes[frame_ids] * phases.sin().sum(1)
