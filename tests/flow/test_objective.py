from dataclasses import replace

import numpy as np
import pytest
import torch
from pydantic import ValidationError

from mink_core.geometry.transforms import compute_rigid_flow, make_transform, transform_points
from mink_core.scan import Scan, ScanPair
from mink_core.simulation import SimulatorConfig, simulate_pair
from mink_core.sparse.engines import select_engine
from mink_flow.config import FlowConfig
from mink_flow.estimator import estimate_cluster_motions, estimate_motion
from mink_flow.frames.canonical import upload_scans
from mink_flow.frames.encoding import encode_frames
from mink_flow.frames.window import FrameWindow, upload_pairs
from mink_flow.model.network import FlowNetwork
from mink_flow.training.clustered_pairs import cluster_pairs, compact_for_cache
from mink_flow.training.config import FlowRunConfig
from mink_flow.training.displacement import displace_static_clusters
from mink_flow.training.objective import Objective
from mink_flow.training.plugin_loss import FlowLoss
from mink_flow.training.samples import prepare_pair

ENGINE = select_engine("builtin", "cpu")
WEAK_LOSSES, SUPERVISED_LOSSES = {"ego", "chamfer", "rigid"}, {"supervised", "choice", "decision"}


@pytest.fixture
def network():
    return FlowNetwork.from_file("sim").eval()


def make_config(**settings):
    return FlowRunConfig.model_validate({"masks": "true", "true_ego_motion_fraction": 1} | settings)


def compute_losses(pairs, network, **settings):
    config = make_config(**settings)
    batch = [prepare_pair(config, pair, np.random.default_rng(1)) for pair in pairs]
    torch.manual_seed(0)
    return Objective(network.eval(), ENGINE, config)(batch)


def hide_dynamic_flow(pair):
    return replace(pair, flow=np.where((pair.source.labels < 252)[:, None], pair.flow, np.nan))


def test_weak_losses_do_not_read_true_flow(pair, network):
    withheld = compute_losses([replace(pair, flow=None)], network)
    ignored = compute_losses([pair], network, losses={"supervised": 0})
    assert set(withheld) == {"background", "match", "total"} | WEAK_LOSSES
    torch.testing.assert_close(withheld, ignored)


def test_trained_network_has_lower_supervised_losses(pair, network):
    untrained = FlowNetwork(FlowConfig())
    untrained.background = network.background
    after, before = compute_losses([pair], network), compute_losses([pair], untrained)
    assert set(after) == {"background", "match", "total"} | SUPERVISED_LOSSES
    assert all(after[name] < before[name] for name in ("supervised", "decision", "match"))


def test_flow_labels_of_only_static_points_give_no_decision_loss(pair, network):
    losses = compute_losses([hide_dynamic_flow(pair)], network)
    assert {"supervised", "chamfer"} <= set(losses)
    assert "decision" not in losses


@pytest.mark.parametrize("parameter_name", ["background.head.1.bias", "cost.over_voxels.scale", "update.gru.bias_hh"])
def test_non_finite_activation_gives_nan_loss(pair, network, parameter_name):
    network.get_parameter(parameter_name).data[0] = np.nan
    assert compute_losses([pair], network)["total"].isnan()


@pytest.mark.parametrize(("fraction", "expected"), [(0, False), (1, True)])
def test_true_ego_motion_fraction_selects_pairs_to_register(pair, fraction, expected):
    config, rng = make_config(true_ego_motion_fraction=fraction), np.random.default_rng(0)
    assert prepare_pair(config, pair, rng).prior.is_ego_motion_known == expected
    assert not prepare_pair(config, replace(pair, ego_motion=None), rng).prior.is_ego_motion_known


@pytest.mark.parametrize("target_offset_m", [0, 100])
def test_prepare_pair_keeps_background_flow_equal_to_ego_flow(pair, target_offset_m):
    """With an offset, the two scans have different canonical frames."""
    shift = make_transform(np.eye(3), (target_offset_m, 0, 0))
    target = replace(pair.target, points=transform_points(shift, pair.target.points))
    shifted = replace(pair, target=target, flow=pair.flow + shift[:3, 3], ego_motion=shift @ pair.ego_motion)
    sample = prepare_pair(make_config(), shifted, np.random.default_rng(1))
    ego_flow = compute_rigid_flow(sample.true_ego_motion, sample.prior.source.points)
    is_background = sample.prior.source.foreground == 0
    assert np.linalg.norm(sample.flow - ego_flow, axis=1)[is_background].mean() < 1e-3


@pytest.fixture(scope="module")
def mixed_pairs():
    """Pairs that differ in dt, poses, point times and flow labels; one has no clusters and one no target candidates."""
    config = SimulatorConfig(sensor="hdl32", scene="city", columns=(400, 400), rate_hz=(10, 10), sweep_timing=False)
    supervised = simulate_pair(3, config)
    changes = {"sweep_timing": True, "sensor_frame": True, "compensated_share": 0.0, "ego_speed": (10, 15)}
    timed = simulate_pair(4, config.model_copy(update=changes))
    slow = simulate_pair(5, config.model_copy(update={"rate_hz": (4, 4)}))
    points = np.random.default_rng(0).uniform(-30, 30, (6000, 3)).astype(np.float32) * np.float32([1, 1, 0])
    floor = Scan(points, foreground=np.zeros(len(points), np.int8))
    return [
        supervised,
        ScanPair(floor, floor, 0.1, np.eye(4)),
        replace(timed, flow=None, ego_motion=None),
        replace(slow, flow=None),
        replace(supervised, target=floor, flow=None),
    ]


@torch.no_grad()
def estimate_batch_motion(network, priors):
    frames = tuple(
        encode_frames(network.background, ENGINE, network.config.ground_clearance, upload_scans(scans, ENGINE.device))
        for scans in ([prior.source for prior in priors], [prior.target for prior in priors])
    )
    return estimate_motion(network, FrameWindow(frames, upload_pairs(priors, ENGINE.device)))


def test_batch_gives_same_motions_as_each_pair_alone(mixed_pairs, network):
    priors = [prepare_pair(make_config(), pair, np.random.default_rng(1)).prior for pair in mixed_pairs]
    batched = estimate_batch_motion(network, priors)
    clusters = batched.encoded.clusters
    assert set(clusters.pair_ids.tolist()) == {0, 2, 3, 4}
    assert set(clusters.target_patches.pair_ids.tolist()) == {0, 2, 3}
    for index, prior in enumerate(priors):
        alone = estimate_batch_motion(network, [prior])
        assert batched.ego_motion.is_deskewed[index] == alone.ego_motion.is_deskewed[0]
        ego_motion = batched.ego_motion.transforms[index]
        torch.testing.assert_close(ego_motion, alone.ego_motion.transforms[0], atol=1e-4, rtol=0)
        flow = batched.final.rigid_flow[clusters.patches.pair_ids == index]
        torch.testing.assert_close(flow, alone.final.rigid_flow, atol=2e-3, rtol=0)


def test_batch_losses_are_means_of_pair_losses(monkeypatch, mixed_pairs, network):
    monkeypatch.setattr("mink_flow.training.supervised_losses._MATCH_SAMPLE_SIZE", 10**6)  # Removes the random draw.
    batched = compute_losses(mixed_pairs, network)
    separate = [compute_losses([pair], network) for pair in mixed_pairs]
    for name in {"match"} | WEAK_LOSSES | SUPERVISED_LOSSES:
        expected = np.mean([losses[name].item() for losses in separate if name in losses])
        assert batched[name].item() == pytest.approx(expected, rel=2e-3), name
    batched["total"].backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


@pytest.mark.parametrize(
    ("model_settings", "settings"),
    [
        ({"ego_motion": "learned", "initial_flow": "mean", "updates": "cost_volume", "iterations": 1}, {}),
        ({"ego_motion": "refitted", "iterations": 1}, {"masks": "predicted", "mask_noise": 3, "objects_per_pair": 2}),
    ],
    ids=["paper", "sampled objects"],
)
def test_model_variant_has_finite_gradients_on_mixed_batch(mixed_pairs, model_settings, settings):
    network = FlowNetwork.from_file("sim", model_settings)
    for pairs in ([mixed_pairs[index] for index in (0, 1, 4)], mixed_pairs[1:2]):
        total = compute_losses(pairs, network, model=model_settings, **settings)["total"]
        total.backward()
        assert total.isfinite()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters() if parameter.grad is not None)
    assert network.update.gru.bias_hh.grad.any()


@pytest.mark.parametrize("has_poses", [True, False])
def test_ego_motion_noise_is_part_of_static_targets(monkeypatch, pair, network, has_poses):
    recorded = []
    monkeypatch.setattr(Objective, "_iterate_losses", lambda self, motion, targets: recorded.append(targets) or ())
    monkeypatch.setattr("mink_flow.training.samples._MIN_EGO_MOTION_NOISE_FRACTION", 1)
    compute_losses([pair if has_poses else replace(pair, ego_motion=None)], network, ego_motion_noise=0.3)
    (targets,) = recorded
    assert 0.1 < targets.static_flow.norm(dim=1).mean() < 0.5
    assert (targets.flow - targets.static_flow).norm(dim=1).quantile(0.1) < 0.02


class MeanFlowLoss(FlowLoss):
    def __init__(self, scale: float):
        super().__init__()
        self.scale = scale

    def forward(self, motion, targets):
        return self.scale * motion.final.rigid_flow.square().mean()


def test_plugin_loss_is_logged_and_weighted(pair, network):
    plugin = {"plugin": f"{__name__}:MeanFlowLoss", "options": {"scale": 2}, "weight": 3}
    losses = compute_losses([pair], network, losses={"plugins": {"mean_flow": plugin}})
    assert losses["mean_flow"].requires_grad
    torch.testing.assert_close(losses["total"], compute_losses([pair], network)["total"] + 3 * losses["mean_flow"])


@pytest.mark.parametrize(
    ("plugins", "message"),
    [({"mine": {"plugin": "a:B"}}, "weight"), ({"chamfer": {"plugin": "a:B", "weight": 1}}, "plugins.chamfer")],
)
def test_plugin_loss_needs_weight_and_unused_name(plugins, message):
    with pytest.raises(ValidationError, match=message):
        make_config(losses={"plugins": plugins})


def test_loss_without_weight_raises(monkeypatch, pair, network):
    monkeypatch.setattr(Objective, "_iterate_losses", lambda *_: [("smoothness", torch.ones(1), torch.ones(1))])
    with pytest.raises(KeyError, match="'smoothness' has no weight"):
        compute_losses([pair], network)


def test_choice_and_decision_default_to_supervised_weight():
    weights = make_config(losses={"supervised": 2, "decision": 0.5}).losses
    assert (weights.choice, weights.decision) == (2, 0.5)


def test_cached_clusters_give_same_losses(pair, network):
    config = make_config(freeze_segmenter=True, start_from="sim")
    sample = prepare_pair(config, pair, np.random.default_rng(1))
    cached = compact_for_cache(cluster_pairs(network, ENGINE, config, [sample]))
    torch.manual_seed(0)
    losses = Objective(network, ENGINE, config)([cached])
    torch.testing.assert_close(losses, compute_losses([pair], network, freeze_segmenter=True, start_from="sim"))


@torch.no_grad()
def test_trained_network_recovers_flow_of_displaced_clusters(pair, network):
    config = make_config()
    ego_motion, original, *_ = cluster_pairs(
        network, ENGINE, config, [prepare_pair(config, pair, np.random.default_rng(1))]
    )
    torch.manual_seed(0)
    displaced = displace_static_clusters(original, 1)
    is_displaced = displaced.is_dynamic & ~original.is_dynamic
    assert is_displaced.sum() > 100
    torch.testing.assert_close(displaced.flow[original.is_dynamic], original.flow[original.is_dynamic])
    errors = (estimate_cluster_motions(network, ego_motion, displaced.clusters).final.rigid_flow - displaced.flow).norm(
        dim=1
    )
    assert errors[is_displaced].mean() < 0.25 * displaced.flow[is_displaced].norm(dim=1).mean()
