"""The error-aware recurrent update.

The network reads only features that are invariant to a rotation about z, and outputs weights and gains on the
measured residuals. With its last layers at zero, as they start, an update is a robust point-to-plane step.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from mink_core.geometry.batched import solve_symmetric
from mink_core.ops.segments import Segments
from mink_core.ops.transfer import get_constant
from mink_flow.model.hypotheses import UpdateOutput
from mink_flow.model.patch_features import PATCH_FEATURE_COUNT, PatchFeatures
from mink_flow.model.residuals import SCALAR_COUNT, AlignmentResiduals
from mink_flow.model.set_conv import split_rows

_VECTOR_COUNT = 4
_RESIDUAL_INPUT_COUNT = 2 * SCALAR_COUNT + 4
_PATCH_INPUT_COUNT = _RESIDUAL_INPUT_COUNT + 4 * _VECTOR_COUNT + 3 + 1 + PATCH_FEATURE_COUNT
_CLUSTER_INPUT_COUNT = 9
_BASE_WEIGHTS = (0.1, 1.0)
"""Of the point-to-point and the point-to-plane residual. The first mostly reflects where the beams fell."""
_BASE_DAMPING = (0.02, 0.02, 0.5)
_MAX_RESIDUAL_M = 0.4


class RecurrentUpdate(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.begin = nn.Sequential(
            nn.Linear(PATCH_FEATURE_COUNT + _RESIDUAL_INPUT_COUNT, width), nn.ReLU(), nn.Linear(width, width)
        )
        self.read_patch = nn.Linear(_PATCH_INPUT_COUNT, width)
        self.read_body = nn.Sequential(
            nn.Linear(2 * width + _CLUSTER_INPUT_COUNT, width), nn.ReLU(), nn.Linear(width, width)
        )
        self.gru = nn.GRUCell(width, width)
        self.attend = nn.Linear(width, 1)
        self.summarise = nn.Sequential(
            nn.Linear(3 * width + _CLUSTER_INPUT_COUNT, 2 * width), nn.ReLU(), nn.Linear(2 * width, width), nn.ReLU()
        )
        self.patch_head, self.body_head = nn.Linear(width, 2 * _VECTOR_COUNT + 2), nn.Linear(width, 10)
        for parameter in (*self.patch_head.parameters(), *self.body_head.parameters()):
            nn.init.zeros_(parameter)

    def compute_initial_state(self, features: PatchFeatures) -> Tensor:
        return self.begin(torch.cat([features.scalars, *_encode_scalars(features.static_residuals)], 1)).tanh()

    def forward(
        self, rows: Segments, features: PatchFeatures, residuals: AlignmentResiduals,
        flow: Tensor, hidden: Tensor, confidence_logits: Tensor, support: Tensor,
    ) -> UpdateOutput:  # fmt: skip
        """`flow` (R, 3) is each row's own motion so far, and `support` (H,) each hypothesis's fraction of the votes."""
        device, base_weights = flow.device, _compute_base_weights(residuals)
        translation, base_damping = rows.mean(flow), get_constant(_BASE_DAMPING, device)
        base_step = _solve_translation(rows, features, residuals.vectors, base_weights, base_weights, base_damping)
        heading = functional.normalize(
            (translation + base_step) * get_constant((1.0, 1.0, 0.0), device), dim=1, eps=0.01
        )
        misfit, static_misfit = (
            rows.mean(_truncate_residuals(values)) for values in (residuals, features.static_residuals)
        )
        cluster_inputs = _encode_cluster(translation, base_step, heading, misfit, static_misfit, support)

        patch = self.read_patch(
            _encode_patches(features, residuals, rows.broadcast(heading), confidence_logits)
        ).relu_()
        cluster = self.read_body(torch.cat([rows.mean(patch), rows.mean(hidden), cluster_inputs], 1))
        inputs = rows.broadcast(cluster).add_(patch).relu_()
        del patch  # In a crowded scene, each (R, width) tensor takes tens of megabytes.
        chunks = [*map(self.gru, split_rows(inputs), split_rows(hidden))]
        del inputs
        hidden = torch.cat(chunks)
        del chunks
        # A few patches can carry all the evidence, so the cluster also pools them by attention.
        attention = self.attend(hidden).clamp(-8, 8).exp()
        attended = rows.sum(attention * hidden) / rows.sum(attention).clamp_min(1e-12)
        summary = self.summarise(torch.cat([rows.mean(hidden), attended, cluster, cluster_inputs], 1))

        log_weights, gains, confidence_change, inlier_logits = self.patch_head(hidden).split([4, 4, 1, 1], 1)
        outputs = self.body_head(summary).unbind(1)
        score, dynamic_logit, log_error, heading_step, xy_gain, z_gain, yaw_gain, tilt_gain, *log_damping = outputs
        confidence_logits = confidence_logits + confidence_change[:, 0]
        weights = base_weights * (2 * log_weights).clamp(-8, 8).exp() * (2 * confidence_logits.sigmoid())[:, None]
        horizontal, vertical = log_damping[0].clamp(-4, 6), log_damping[1].clamp(-6, 6)
        damping = base_damping * torch.stack([horizontal, horizontal, vertical], 1).exp()
        step = _solve_translation(rows, features, residuals.vectors, weights, weights * (1 + gains), damping)
        translation_gains = torch.stack([xy_gain, xy_gain, z_gain], 1).tanh()
        step = rows.broadcast(step + 0.2 * (heading_step[:, None] * heading + translation * translation_gains))

        # The part of each patch's residual that the shared translation leaves is what rotates the cluster.
        remainder = (residuals.vectors[:, 1] + residuals.vectors[:, 3]) / 2 - _project_vectors(
            features.normal_information, step
        )
        rotation_gains = torch.stack([yaw_gain, yaw_gain, tilt_gain - 2], 1).sub(2).sigmoid() * 4
        return UpdateOutput(
            hidden=hidden,
            flow_change=step + rows.broadcast(rotation_gains) * remainder,
            confidence_logits=confidence_logits,
            # Untrained, every patch is an inlier, the best fit wins, and it is dynamic if it fits 2 cm better.
            inlier_logits=3 * inlier_logits[:, 0] + 4,
            scores=3 * score - 30 * misfit,
            dynamic_logits=3 * dynamic_logit + 60 * (static_misfit - misfit - 0.02),
            log_errors=log_error - 3,
        )


def _compress_lengths(meters: Tensor) -> Tensor:
    """Put centimeters and meters on one scale."""
    return meters.sign() * (meters.abs() * 25).log1p()


def _project_vectors(vectors: Tensor, direction: Tensor) -> Tensor:
    """Return (R, K): the dot products of `vectors` (R, K, 3) with each row's `direction` (R, 3)."""
    x, y, z = vectors.unbind(2)
    return (x * direction[:, :1]).addcmul_(y, direction[:, 1:2]).addcmul_(z, direction[:, 2:])


def _encode_scalars(residuals: AlignmentResiduals) -> tuple[Tensor, Tensor]:
    return residuals.scalars.flatten(1), _compress_lengths(residuals.scalars[:, :, :2].flatten(1))


def _encode_patches(
    features: PatchFeatures, residuals: AlignmentResiduals, heading: Tensor, confidence_logits: Tensor
) -> Tensor:
    confidence = confidence_logits.sigmoid()[:, None]
    vectors = residuals.vectors * (2 * confidence[..., None])
    along_heading = _project_vectors(vectors, heading), _project_vectors(features.static_vectors, heading)
    meters = torch.cat([*along_heading, _project_vectors(vectors, features.directions[:, 0]), vectors[:, :, 2]], 1)
    bearings = _project_vectors(features.directions, heading)
    return torch.cat(
        [*_encode_scalars(residuals), _compress_lengths(meters), bearings, confidence, features.scalars], 1
    )


def _encode_cluster(
    translation: Tensor, step: Tensor, heading: Tensor, misfit: Tensor, static_misfit: Tensor, support: Tensor
) -> Tensor:
    lateral_step = torch.linalg.cross(step, heading)[:, 2].abs()
    meters = (translation * heading).sum(1), translation[:, 2], (step * heading).sum(1), step[:, 2], lateral_step
    compressed = _compress_lengths(torch.stack([*meters, 5 * (static_misfit - misfit)], 1))
    return torch.cat([compressed[:, :5], torch.stack([5 * misfit, 5 * static_misfit, compressed[:, 5], support], 1)], 1)


def _truncate_residuals(residuals: AlignmentResiduals) -> Tensor:
    """Return (R,): the mean residual length, truncated so that occlusion does not dominate."""
    return residuals.scalars[:, :, :2].flatten(1).clamp_max(_MAX_RESIDUAL_M).mean(1)


def _compute_base_weights(residuals: AlignmentResiduals) -> Tensor:
    """Return (R, 4): Cauchy weights, one for each residual vector."""
    lengths, matched = residuals.scalars[:, :, 0], residuals.scalars[:, :, -1]
    robust_weights = matched / (1 + (lengths / _MAX_RESIDUAL_M).square())
    return (robust_weights[..., None] * get_constant(_BASE_WEIGHTS, lengths.device)).flatten(1)


def _solve_translation(
    rows: Segments, features: PatchFeatures, vectors: Tensor, weights: Tensor, gains: Tensor, damping: Tensor
) -> Tensor:
    """Return (H, 3): the damped least-squares translation, where a point-to-plane residual constrains one direction."""
    point_weights, plane_weights = weights[:, 0] + weights[:, 2], weights[:, 1] + weights[:, 3]
    information = rows.mean(plane_weights[:, None, None] * features.normal_information)
    information = information + torch.diag_embed(rows.mean(point_weights)[:, None] + damping)
    return solve_symmetric(information, rows.mean(gains[..., None] * vectors).sum(1))
