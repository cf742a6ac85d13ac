"""Compares each stage with the CPU. Each gets the CPU's inputs, so a difference does not propagate to later stages."""

from collections.abc import Callable
from contextlib import nullcontext
from copy import deepcopy
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from gpu_check.report import Report
from mink_core.ops.capacity import CapacityPlan
from mink_core.ops.segments import gather_rows, scatter_rows
from mink_core.ops.voxels import Voxels, voxelize_points
from mink_core.preprocessing.voxel_scan import compute_voxel_heights
from mink_core.registration.config import RegistrationConfig
from mink_core.scan import Scan, ScanPair
from mink_flow import FlowEstimator
from mink_flow.clustering.candidates import Candidates, compute_candidate_scores
from mink_flow.clustering.foreground import cluster_foreground
from mink_flow.ego_motion.estimation import estimate_ego_motion
from mink_flow.estimator import estimate_motion
from mink_flow.frames.canonical import PointBatch, upload_scans
from mink_flow.frames.window import FrameWindow, PairPrior, upload_pairs
from mink_flow.model.hypotheses import MotionState
from mink_flow.model.network import EncodedClusters
from mink_seg.models.semantic import SemanticNetwork

_BACKBONE_TOLERANCES = {torch.float32: (1e-4, 1e-2), torch.float16: (1e-2, 5e-2), torch.bfloat16: (5e-2, 0.2)}
"""Of the output and of the gradients. A ReLU input within rounding error of zero changes a gradient discontinuously."""
_LOSS_SCALE = 1024.0
"""Prevents the underflow of float16 gradients."""


class StageInputs(NamedTuple):
    points: PointBatch
    window: FrameWindow
    candidates: Candidates
    encoded: EncodedClusters
    state: MotionState


class Metric(NamedTuple):
    name: str
    compute: Callable[[Tensor, Tensor], Tensor]
    """Maps the actual and the expected values to a scalar."""


class Stage(NamedTuple):
    name: str
    compute: Callable[[FlowEstimator, StageInputs], Tensor]
    metric: Metric
    tolerance: float
    dtype: torch.dtype = torch.float32
    supports_padding: bool = True


_MAX_ERROR = Metric("maximum absolute error", lambda actual, expected: (actual - expected).abs().max())
_RELATIVE_ERROR = Metric("relative L2 error", lambda actual, expected: (actual - expected).norm() / expected.norm())
_MISMATCH_FRACTION = Metric(
    "fraction with an error above 0.001",
    lambda actual, expected: 1 - ((actual - expected).abs() <= 1e-3).float().mean(),
)


@torch.no_grad()
def compute_stage_inputs(reference: FlowEstimator, pair: ScanPair) -> StageInputs:
    """Run the CPU estimator `reference` on `pair`, and return its intermediate results."""
    device, network = reference.engine.device, reference.network
    source = reference.pipeline.encode_scan(Scan(pair.source.points), "The source", True)
    target = reference.pipeline.encode_scan(Scan(pair.target.points), "The target", True, source.canonical.transforms)
    prior = PairPrior(source.canonical, target.canonical, pair.dt, None, False, False)
    window = FrameWindow((source.batch, target.batch), upload_pairs([prior], device))
    motion = estimate_motion(network, window)
    candidates = compute_candidate_scores(window, motion.ego_motion.transforms, network.config)
    return StageInputs(upload_scans([source.canonical], device), window, candidates, motion.encoded, motion.final)


def compare_stages(
    report: Report, estimator: FlowEstimator, reference: FlowEstimator, inputs: StageInputs, is_padded: bool
) -> None:
    """Add a row for each stage: its output on the device of `estimator` against the CPU's in float32."""
    device = estimator.engine.device
    for stage in _list_stages():
        if is_padded and not stage.supports_padding:
            continue
        name = f"{estimator.engine.name}, {'padded' if is_padded else 'exact'}: {stage.name}"
        with report.record_exception(name), torch.no_grad():
            expected = stage.compute(reference, inputs)
            device_inputs = tree_map_only(Tensor, lambda tensor: tensor.to(device), inputs)
            autocast = torch.autocast(device.type, stage.dtype) if stage.dtype != torch.float32 else nullcontext()
            with autocast, CapacityPlan().activate() if is_padded else nullcontext():
                actual = stage.compute(estimator, device_inputs).cpu()
            if is_padded:
                actual = actual[: len(expected)]
            if actual.shape != expected.shape:
                raise ValueError(f"Expected the shape {tuple(expected.shape)}, not {tuple(actual.shape)}.")
            report.add_measurement(
                name, stage.metric.name, float(stage.metric.compute(actual, expected)), stage.tolerance
            )


def _list_stages() -> list[Stage]:
    backbone_stages = []
    for dtype, (output_tolerance, gradient_tolerance) in _BACKBONE_TOLERANCES.items():
        name = str(dtype).removeprefix("torch.")
        backbone_stages += [
            Stage(f"backbone output, {name}", _compute_features, _RELATIVE_ERROR, output_tolerance, dtype),
            Stage(f"backbone gradients, {name}", _compute_gradients, _RELATIVE_ERROR, gradient_tolerance, dtype, False),
        ]
    return [
        Stage("voxel indices", lambda *arguments: _voxelize_source(*arguments).groups.group_ids, _MAX_ERROR, 0),
        Stage("voxel centroids", lambda *arguments: _voxelize_source(*arguments).centroids, _MAX_ERROR, 1e-4),
        Stage("heights", _compute_heights, _MISMATCH_FRACTION, 1e-3),
        *backbone_stages,
        Stage(
            "ego-motion",
            lambda _, inputs: estimate_ego_motion(inputs.window, RegistrationConfig())[1].transforms,
            _MAX_ERROR,
            5e-3,
        ),
        Stage("candidate scores", _compute_candidate_scores, _MISMATCH_FRACTION, 2e-3),
        Stage("clusters", _compute_cluster_ids, _MISMATCH_FRACTION, 2e-3),
        Stage("residuals", _compute_residuals, _MISMATCH_FRACTION, 1e-2),
    ]


def _voxelize_source(estimator: FlowEstimator, inputs: StageInputs) -> Voxels:
    voxel_size = estimator.network.config.background.voxel_size
    return voxelize_points(inputs.points.points, inputs.points.frame_ids, voxel_size)


def _compute_heights(_estimator: FlowEstimator, inputs: StageInputs) -> Tensor:
    return compute_voxel_heights(inputs.window.source.voxels, 1)


def _segment_source(estimator: FlowEstimator, inputs: StageInputs, network: SemanticNetwork) -> tuple[Tensor, Tensor]:
    """Return the float32 features (V, C) and logits (V, 2) of the source scan."""
    source = inputs.window.source
    features = network.config.voxel_model.compute_input_features(
        inputs.points.points, source.voxels.groups, source.points, source.heights
    )
    output = network.segment(estimator.engine.create_tensor_from_keys(source.voxels.groups.keys, features, 1))
    return output.features.float(), output.logits.float()


def _compute_features(estimator: FlowEstimator, inputs: StageInputs) -> Tensor:
    return _segment_source(estimator, inputs, estimator.network.background)[0]


@torch.enable_grad()
def _compute_gradients(estimator: FlowEstimator, inputs: StageInputs) -> Tensor:
    network = deepcopy(estimator.network.background).train()  # Training mode updates the batch norm statistics.
    loss = _LOSS_SCALE * _segment_source(estimator, inputs, network)[1].square().mean()
    with torch.autocast(estimator.engine.device.type, enabled=False):
        gradients = torch.autograd.grad(loss, list(network.parameters()))
    return torch.cat([gradient.flatten() for gradient in gradients])


def _compute_candidate_scores(estimator: FlowEstimator, inputs: StageInputs) -> Tensor:
    candidates = compute_candidate_scores(inputs.window, inputs.candidates.ego_motions, estimator.network.config)
    return torch.cat([candidates.source_scores, candidates.target_scores])


def _compute_cluster_ids(estimator: FlowEstimator, inputs: StageInputs) -> Tensor:
    """Return (V,): the cluster of each source voxel, or -1."""
    patches = cluster_foreground(inputs.window, inputs.candidates, estimator.network.config).patches
    cluster_ids = gather_rows(patches.cluster_ids, patches.voxel_segments.ids, -1)
    return scatter_rows(torch.full_like(inputs.window.source.non_ground_ids, -1), patches.voxel_indices, cluster_ids)


def _compute_residuals(estimator: FlowEstimator, inputs: StageInputs) -> Tensor:
    residuals = estimator.network.motion_model.compute_residuals(inputs.state, inputs.encoded)
    return torch.cat([values.flatten(1) for values in residuals], 1)
