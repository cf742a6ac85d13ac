import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mink_core.geometry.transforms import invert_transform, make_yaw_transform, transform_points
from mink_core.ops.boxes import fit_boxes


@given(st.integers(0, 999).map(np.random.default_rng), st.lists(st.integers(1, 12), min_size=1, max_size=4))
def test_fit_boxes_encloses_each_group_tightly(rng, point_counts):
    group_ids = rng.permutation(np.repeat(np.arange(len(point_counts)), point_counts))
    points = np.float32(rng.normal(-30, 5, (len(group_ids), 3)))
    for index, (center, size, yaw) in enumerate(zip(*fit_boxes(points, group_ids), strict=True)):
        members = points[group_ids == index]
        box_points = transform_points(invert_transform(make_yaw_transform(yaw, center)), members)
        np.testing.assert_allclose([box_points.min(0), box_points.max(0)], [-size / 2, size / 2], atol=1e-4)
        assert size[0] >= size[1]
        assert size[:2].prod() <= np.ptp(members[:, :2], axis=0).prod() + 1e-3


@pytest.mark.parametrize("yaw_deg", [0, 30, -60, 85])
def test_fit_boxes_recovers_size_and_yaw(yaw_deg):
    corners = np.array([(x, y, z) for x in (-2, 2) for y in (-1, 1) for z in (-0.7, 0.7)])
    points = transform_points(make_yaw_transform(np.radians(yaw_deg), (5, -3, 1)), corners)
    centers, sizes, yaws = fit_boxes(np.vstack([points, points + 9]), np.repeat([1, 0], 8))
    np.testing.assert_allclose(centers, [[14, 6, 10], [5, -3, 1]], atol=1e-4)
    np.testing.assert_allclose(sizes, [[4, 2, 1.4]] * 2, atol=1e-4)
    np.testing.assert_allclose(np.degrees(yaws), yaw_deg, atol=1e-4)
