import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from mink_core.ops.components import BEV_CELL_SIZE_M, group_connected_points, label_bev_components


def assert_same_partition(actual, expected):
    """Both are labels (N,), with -1 for no component."""
    np.testing.assert_array_equal(actual < 0, expected < 0)
    assert len(set(zip(actual, expected, strict=True))) == len(set(actual)) == len(set(expected))


@given(st.integers(0, 999), st.integers(0, 3000))
def test_group_connected_points_equals_ndimage(capacity_mode, set_thread_count, seed, point_count):
    set_thread_count(2)
    rng = np.random.default_rng(seed)
    cells, frame_ids = rng.integers(0, (40, 40, 6), (point_count, 3)), rng.integers(-1, 2, point_count)
    is_solid, occupancy = rng.random(point_count) < 0.8, np.zeros((2, 40, 40, 6), bool)
    occupancy[frame_ids[is_solid & (frame_ids >= 0)], *cells[is_solid & (frame_ids >= 0)].T] = True
    structure = np.zeros((3, 3, 3, 3), bool)
    structure[1] = True
    expected = np.where(frame_ids < 0, -1, ndimage.label(occupancy, structure)[0][frame_ids, *cells.T] - 1)
    points = torch.tensor(np.float32(0.5 * (cells - 2.5)))
    groups = group_connected_points(points, torch.tensor(frame_ids), 0.5, torch.tensor(is_solid))
    assert_same_partition(groups.group_ids.numpy(), expected)


def test_label_bev_components_ignores_height():
    rng = np.random.default_rng(0)
    cells, occupancy = rng.integers(0, 30, (300, 3)), np.zeros((30, 30), bool)
    occupancy[*cells[:, :2].T] = True
    expected = ndimage.label(occupancy, np.ones((3, 3)))[0][*cells[:, :2].T]
    assert_same_partition(label_bev_components(BEV_CELL_SIZE_M * (cells - 14.5), np.ones(300, bool)), expected)
