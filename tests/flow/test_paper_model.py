import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from mink_core.errors import InputError
from mink_core.geometry.transforms import compute_rigid_flow
from mink_core.scan import Scan
from mink_core.sparse.engines import select_engine
from mink_core.training.config import load_config
from mink_flow import FlowEstimator
from mink_flow.estimator import estimate_cluster_motions, estimate_motion
from mink_flow.model.network import FlowNetwork
from mink_flow.model.paper.cost_layer import CloudFeatures, match_centers
from mink_flow.model.paper.layers import InstanceNorm, SetConv
from mink_flow.model.paper.sampling import PointPyramid, sample_farthest_points
from mink_flow.pipeline import Pipeline
from mink_flow.training.clustered_pairs import cluster_pairs
from mink_flow.training.config import FlowRunConfig
from mink_flow.training.paper_losses import compute_paper_losses
from mink_flow.training.task import FlowTask

CONFIG_DIRECTORY = Path(__file__).parents[2] / "configs/flow"
SMALL_MODEL = ("model.center_count=128", "model.iterations=1", "model.clusters.dbscan=builtin", "crop.points=2048")


def load_paper_config(*overrides, name="paper.yaml"):
    common = ("data=[]", "validation=null", "train.device=cpu", "engine=builtin")
    return load_config(FlowRunConfig, CONFIG_DIRECTORY / name, [*common, *overrides])


def create_task(*overrides):
    """The heads' last layers are randomized, since at zero every motion would be the identity."""
    torch.manual_seed(0)
    task = FlowTask(load_paper_config(*SMALL_MODEL, "masks=true", *overrides))
    for name, module in task.network.update.named_children():
        if name.endswith("head"):
            torch.nn.init.normal_(module[-1].weight, std=0.01)
    return task


def create_pyramid(points, center_count):
    frame_ids = torch.arange(len(points)).repeat_interleave(points.shape[1])
    return PointPyramid.from_voxels(points.flatten(0, 1), frame_ids, len(points), center_count)


@pytest.fixture(scope="module")
def task():
    return create_task()


@pytest.fixture(scope="module")
def batch(task, pair):
    return [task.prepare(pair, np.random.default_rng(seed)) for seed in range(2)]


@pytest.fixture(scope="module")
def clustered(task, batch):
    return cluster_pairs(task.network, task.engine, task.config, batch)


@pytest.fixture(scope="module")
def motion(task, clustered):
    return estimate_cluster_motions(task.network, clustered.ego_motion, clustered.targets.clusters)


@pytest.fixture(scope="module")
def cropped_pair(task, pair):
    return task.config.crop.select(pair)


@pytest.mark.parametrize(("name", "published"), [("paper.yaml", 1.37e6), ("paper_cost_volume.yaml", 1.36e6)])
def test_parameter_count_is_near_table_3(name, published):
    network = FlowNetwork(load_paper_config(name=name).model)
    count = sum(parameter.numel() for part in (network.cost, network.update) for parameter in part.parameters())
    assert count == pytest.approx(published, rel=0.07)


@pytest.mark.parametrize("updates", ["error", "cost_volume"])
def test_every_flow_parameter_gets_a_gradient(updates, batch):
    task = create_task(f"model.updates={updates}")
    task.model(batch)["total"].backward()
    parameters = {name: parameter for name, parameter in task.network.named_parameters() if parameter.requires_grad}
    assert {name.split(".")[0] for name in parameters} == {"cost", "update"}
    assert [name for name, parameter in parameters.items() if parameter.grad is None or not parameter.grad.any()] == []


def test_farthest_point_sampling_equals_brute_force():
    points = torch.rand(2, 500, 3, generator=torch.Generator().manual_seed(0)) * torch.tensor([30, 30, 2])
    points[1] = points[1, points[1, :, 0].argsort()]  # Sorted points make the kernel skip blocks.
    for cloud, indices in zip(points, sample_farthest_points(points, 100), strict=True):
        squared_distances, expected = (cloud[:, None] - cloud).square().sum(2), [0]
        while len(expected) < 100:
            expected.append(int(squared_distances[expected].amin(0).argmax()))
        assert indices.tolist() == expected


def test_pyramid_neighborhoods_are_the_nearest_centers_of_the_same_cloud():
    pyramid = create_pyramid(torch.rand(2, 300, 3, generator=torch.Generator().manual_seed(0)), 64)
    distances = (pyramid.get_centers(4)[None] - pyramid.centers[:, None]).norm(dim=3)
    actual = pyramid.find_neighborhoods(4, 1, 5).offsets.norm(dim=3).sort(0).values
    torch.testing.assert_close(actual, distances.sort(0).values[:5])
    values = torch.rand(16, 2, 7)
    torch.testing.assert_close(pyramid.upsample(values, 1)[:16], values)


def test_pyramid_of_a_small_cloud_uses_only_its_own_points():
    frame_ids = torch.tensor([0] * 100 + [-1] * 5 + [1] * 3)
    pyramid = PointPyramid.from_voxels(torch.rand(len(frame_ids), 3), frame_ids, 2, 64)
    assert set(pyramid.center_indices[:, 1].tolist()) == {105, 106, 107}
    assert (frame_ids[pyramid.voxel_neighborhoods.rows] == torch.arange(2)).all()


def test_set_conv_equals_an_mlp_on_concatenated_features_and_offsets():
    pyramid, features = create_pyramid(torch.rand(2, 100, 3), 64), torch.rand(64, 2, 5)
    layer, neighborhoods = SetConv.from_widths(5, (8, 4), is_normalized=False), pyramid.find_neighborhoods(4, 1, 6)
    inputs = torch.cat([features.flatten(0, 1)[neighborhoods.rows], neighborhoods.offsets], 3)
    torch.testing.assert_close(layer(neighborhoods, features), layer.layers(layer.input_layer(inputs)).amax(0))


def test_instance_norm_equals_that_of_torch():
    features = torch.rand(4, 10, 2, 3)
    expected = torch.nn.functional.instance_norm(features.permute(2, 3, 0, 1)).permute(2, 3, 0, 1)
    torch.testing.assert_close(InstanceNorm(3)(features), expected)


@pytest.mark.parametrize(("radius", "expected_x"), [(100.0, 50.0), (10.0, 0.0)])
def test_correlation_finds_equal_descriptors_within_the_search_radius(radius, expected_x):
    pyramid, descriptors = create_pyramid(torch.rand(1, 100, 3), 64), torch.eye(16)[:, None]
    shifted = pyramid.with_points(pyramid.points + torch.tensor([50.0, 0, 0]))
    source, target = (CloudFeatures(cloud, None, descriptors) for cloud in (pyramid, shifted))
    flow, _ = match_centers(source, target, torch.tensor([radius]))
    torch.testing.assert_close(flow, torch.tensor([expected_x, 0, 0]).expand_as(flow), atol=1e-4, rtol=0)


def test_error_points_from_the_nearest_target_voxel_to_the_warped_center(task, motion):
    encoded, state = motion.encoded, motion.states[-1]
    motions = torch.eye(4).repeat(len(state.motions), 1, 1)
    motions[:, :3, 3] = translation = torch.tensor([0.5, -0.2, 0.1])
    errors = task.network.motion_model.compute_residuals(state._replace(motions=motions), encoded).vectors
    target, warped = encoded.clusters.window.target, encoded.source.pyramid.centers[:, 1] + translation
    offsets = warped[:, None] - target.points[target.voxels.batch_ids == 1]
    expected = offsets[torch.arange(len(warped)), offsets.norm(dim=2).argmin(1)]
    torch.testing.assert_close(errors[:, 1], expected, atol=1e-4, rtol=0)


def test_rigid_fit_ignores_background_centers_without_confidence(task, motion):
    encoded, state = motion.encoded, motion.states[-1]
    translation, is_outlier = torch.tensor([0.5, -0.2, 0.1]), (torch.arange(128) % 4 == 0)[:, None, None]
    update = state.update._replace(
        flow_change=(translation + is_outlier).expand(-1, 2, -1),
        confidence_logits=torch.where(is_outlier, -20.0, 20.0).expand(-1, 2, -1),
    )
    fitted = task.network.motion_model.fit_motions(state, encoded, update)
    is_background = encoded.clusters.is_background[encoded.rows.ids]
    assert (fitted.rigid_flow - state.rigid_flow - translation)[is_background].abs().max() < 0.01


def test_pairs_of_a_batch_do_not_affect_each_other(task, batch, motion):
    alone = cluster_pairs(task.network, task.engine, task.config, batch[1:])
    expected = estimate_cluster_motions(task.network, alone.ego_motion, alone.targets.clusters).final.motions
    torch.testing.assert_close(motion.final.motions[motion.encoded.clusters.pair_ids == 1], expected, atol=5e-3, rtol=0)


def test_each_loss_measures_its_own_error(clustered, motion):
    encoded, truth = motion.encoded, clustered.truth
    patches, is_background = encoded.clusters.patches, encoded.clusters.is_background[encoded.rows.ids]
    ego_motions = truth.ego_motions[encoded.clusters.pair_ids[encoded.rows.ids]].float()
    ego_flow = (ego_motions[:, :3, :3] @ patches.points[..., None])[..., 0] + ego_motions[:, :3, 3] - patches.points

    def compute_losses(rigid_offset, raw_offset):
        state = motion.states[0]._replace(rigid_flow=ego_flow + rigid_offset, raw_flow=ego_flow + raw_offset)
        return {
            name: float(loss)
            for name, loss in compute_paper_losses(motion._replace(states=[state]), truth, 0.5).items()
        }

    offset, object_fraction = torch.tensor([0.0, 0.0, 1.0]), 1 - float(is_background.float().mean())
    exact, wrong_rigid, wrong_raw = compute_losses(0, 0), compute_losses(offset, 0), compute_losses(0, offset)
    assert exact["ego"] == wrong_raw["ego"] == pytest.approx(0, abs=1e-4)
    is_static = is_background & (truth.source_foreground[patches.voxel_indices] <= 0.5)
    assert wrong_rigid["ego"] == pytest.approx(float(is_static.float().mean()), rel=0.05)
    assert exact["rigid"] == 0
    assert wrong_raw["rigid"] == pytest.approx(object_fraction, rel=0.05)
    assert wrong_raw["chamfer"] > exact["chamfer"] == wrong_rigid["chamfer"]


def test_training_lowers_the_flow_error(batch, cropped_pair):
    task = create_task()
    clustered = [cluster_pairs(task.network, task.engine, task.config, batch[:1])]

    def measure_epe():
        result = FlowEstimator(task.network, task.engine, checks=False)(
            cropped_pair.source.points, cropped_pair.target.points
        )
        return np.linalg.norm(result.flow - cropped_pair.flow, axis=1).mean()

    initial_epe, optimizer = measure_epe(), torch.optim.Adam(task.network.parameters(), 3e-4)
    for _ in range(15):
        optimizer.zero_grad()
        task.model(clustered)["total"].backward()
        optimizer.step()
    assert measure_epe() < 0.6 * initial_epe


def test_losses_with_cuda_algorithms_are_the_same(task, batch, monkeypatch):
    expected = {name: loss.item() for name, loss in task.model(batch).items()}
    for name, module in list(sys.modules.items()):
        if name.startswith("mink_core.") and hasattr(module, "is_exact_on_host"):
            monkeypatch.setattr(module, "is_exact_on_host", lambda tensor: False)
    losses = task.model(batch)
    losses["total"].backward()
    assert {name: loss.item() for name, loss in losses.items()} == pytest.approx(expected, rel=1e-2)


@pytest.mark.parametrize("updates", ["error", "cost_volume"])
def test_padded_stream_equals_exact_stream(updates, cropped_pair):
    network, engine = create_task(f"model.updates={updates}").network, select_engine("builtin", "cpu")
    exact, padded = (FlowEstimator(network, engine, checks=False) for _ in range(2))
    padded.pipeline = Pipeline(network, engine, estimate_motion, is_padded=True)
    scans = [cropped_pair.source.points, cropped_pair.target.points, cropped_pair.target.points]
    for actual, expected in zip(padded.stream(scans), exact.stream(scans), strict=True):
        assert expected.objects
        assert np.linalg.norm(actual.flow - expected.flow, axis=1).mean() < 1e-3


def test_given_ego_motion_is_kept_for_the_background(task, cropped_pair):
    source, target, ego_motion = cropped_pair.source.points, cropped_pair.target.points, cropped_pair.ego_motion
    result = FlowEstimator(task.network, task.engine)(source, target, ego_motion=ego_motion)
    is_background = result.object_id < 0
    assert result.objects
    np.testing.assert_allclose(
        result.flow[is_background], compute_rigid_flow(ego_motion, source)[is_background], atol=1e-4
    )


@pytest.mark.parametrize("ego_motion", [None, np.eye(4)], ids=["background cluster", "no cluster"])
def test_scans_with_fewer_points_than_centers_give_finite_flow(task, ego_motion):
    points = np.random.default_rng(0).uniform((2, -20, -1.8), (35, 20, -1.7), (100, 3))
    result = FlowEstimator(task.network, task.engine, checks=False)(Scan(points), Scan(points), ego_motion=ego_motion)
    assert np.isfinite(result.flow).all()


def test_paper_architecture_rejects_voting():
    with pytest.raises(InputError, match="requires initial_flow=mean and decide_static=false, but they are votes"):
        load_paper_config("model.initial_flow=votes")


def test_table_2_configuration_differs_only_in_validation_data():
    paper, stereo = (
        load_config(FlowRunConfig, CONFIG_DIRECTORY / f"{name}.yaml") for name in ("paper", "paper_stereo_kitti")
    )
    assert stereo.validation.name == "stereo_kitti"
    assert stereo.model_copy(update={"validation": paper.validation}) == paper
