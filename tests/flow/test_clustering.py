from unittest.mock import Mock

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

from mink_core.geometry.transforms import make_yaw_transform, transform_points
from mink_core.ops.dbscan import run_sklearn_dbscan
from mink_core.ops.visibility import VisibilityMap
from mink_core.ops.voxels import Voxels
from mink_flow import FlowEstimator
from mink_flow.clustering import candidates
from mink_flow.clustering.ego_vehicle import find_ego_vehicle
from mink_flow.config import FlowConfig
from mink_flow.frames.components import Components
from mink_flow.frames.encoding import FrameBatch
from mink_flow.frames.window import FrameWindow

IDENTITY = torch.eye(4, dtype=torch.float64)[None]


def create_frame(*point_sets):
    """Return a frame with one non-ground foreground voxel for each point."""
    points = torch.tensor(np.float32(np.vstack(point_sets)))
    frame_ids = torch.zeros(len(points), dtype=torch.int64)
    frame = FrameBatch(**dict.fromkeys(FrameBatch._fields))._replace(
        voxels=Voxels(None, points, frame_ids),
        heights=points[:, 2],
        foreground=torch.ones(len(points)),
        non_ground_ids=frame_ids,
        components=Components.from_voxels(points, frame_ids, points[:, 2]),
        cloud=Mock(rays=VisibilityMap.from_points(points, frame_ids, torch.tensor([[0, 0, 1.8]]))),
    )
    return frame.with_scene_index(points)


def fill_box(low, high):
    return np.stack(np.meshgrid(*map(np.arange, low, high, [0.15] * 3)), -1).reshape(-1, 3)


def test_static_matches_equal_nearest_neighbor_search_in_both_directions(monkeypatch):
    source, target = map(create_frame, np.random.default_rng(0).uniform(-2, 2, (2, 600, 3)))
    ego_motion = make_yaw_transform(0.4, (0.5, 0, 0))
    monkeypatch.setattr(candidates, "_raise_scores", raise_scores := Mock(wraps=candidates._raise_scores))
    window = FrameWindow((source, target), Mock(rig_transforms=IDENTITY, is_in_sensor_frame=torch.tensor([False])))
    actual = candidates.compute_candidate_scores(window, torch.tensor(ego_motion)[None], FlowConfig())
    transformed = transform_points(ego_motion, source.points.numpy())
    distances, nearest = KDTree(transformed).query(target.points)
    np.testing.assert_array_equal(actual.static_matches, np.where(distances < 0.3, nearest, -1))
    *_, is_source_matched, _ = raise_scores.call_args_list[0].args
    np.testing.assert_array_equal(is_source_matched, KDTree(target.points).query(transformed)[0] < 0.3)


def test_only_isolated_components_with_vehicle_footprint_are_vehicle_sized():
    bus, wall = fill_box((5, 5, 0.5), (17, 7.5, 3)), fill_box((-20, -9, 0.5), (20, -8.9, 3))
    pole = fill_box((0, 0, 0.5), (0.3, 0.3, 3))
    components = create_frame(bus, wall, pole).components
    (component,) = components.is_vehicle_sized.nonzero()
    assert components.voxel_indices[components.groups.group_ids == component].tolist() == list(range(len(bus)))
    assert not create_frame(pole).components.is_vehicle_sized.any()


@pytest.mark.parametrize(
    ("low", "high", "displacement_m", "is_ego_vehicle"),
    [
        pytest.param((2, -0.5, 0.8), (3, 0.5, 1), 0, True, id="hood"),
        pytest.param((0.9, -0.2, 0.3), (1.1, 0.2, 1.8), 0, True, id="mast"),
        pytest.param((-3, -0.2, 0.3), (-2.7, 0.2, 1.8), 0, False, id="follower"),
        pytest.param((-2, 1.4, 0.3), (2, 3, 0.9), 0, False, id="car alongside"),
        pytest.param((2, -0.5, 0.8), (2.3, 0.5, 1), -1, False, id="passing object"),
    ],
)
def test_find_ego_vehicle_classifies_each_component_separately(low, high, displacement_m, is_ego_vehicle):
    roof, component = fill_box((-1, -0.5, 1.4), (0, 0.5, 1.5)), fill_box(low, high)
    frames = create_frame(roof, component), create_frame(roof, np.add(component, (displacement_m, 0, 0)))
    indices = find_ego_vehicle(*frames, IDENTITY, torch.tensor([[1.0, 0, 0]]), torch.tensor([True]), (4.2, 1.6))
    assert indices[indices >= 0].tolist() == list(range(len(roof) + is_ego_vehicle * len(component)))


def test_sklearn_dbscan_setting_gives_identical_result(monkeypatch, pair, result):
    monkeypatch.setattr("mink_flow.clustering.foreground.run_sklearn_dbscan", spy := Mock(wraps=run_sklearn_dbscan))
    estimator = FlowEstimator.load(device="cpu", engine="builtin", clusters={"dbscan": "scikit-learn"})
    actual = estimator(pair.source.points, pair.target.points, pair.dt)
    spy.assert_called_once()
    np.testing.assert_array_equal(actual.object_id, result.object_id)
    np.testing.assert_array_equal(actual.flow, result.flow)
