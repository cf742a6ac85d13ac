import numpy as np
import pytest
import torch

from mink_core.geometry.transforms import make_yaw_transform, transform_points
from mink_core.ops.visibility import VisibilityMap


@pytest.mark.parametrize("azimuth_deg", [0, 90, 180])
def test_query_visibility_distinguishes_free_occluded_and_unobserved_space(azimuth_deg):
    wall = np.random.default_rng(0).uniform((10, -3, -3), (10, 3, 3), (5000, 3))
    wall, queries = (
        torch.tensor(transform_points(make_yaw_transform(np.radians(azimuth_deg)), np.float32(points)))
        for points in (wall, [[5, 0, 0], [15, 0, 0], [-5, 0, 0], [5, 0, 0], [5, 0, 0]])
    )
    rays = VisibilityMap.from_points(wall, torch.ones(len(wall), dtype=torch.int64), torch.zeros(2, 3))
    visibility = rays.query_visibility(queries, torch.tensor([1, 1, 1, 0, -1]))
    np.testing.assert_allclose(visibility, [[1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 0, 1], [0, 0, 0]], atol=0.15)
