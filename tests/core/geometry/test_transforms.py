import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from mink_core.geometry.batched import apply_transforms, invert_transforms, solve_symmetric, transform_by_id
from mink_core.geometry.transforms import (
    compute_rigid_flow,
    compute_rotation_angle,
    invert_transform,
    make_transform,
    transform_points,
    validate_transform,
)

RNG = st.integers(0, 999).map(np.random.default_rng)


def sample_transform(rng):
    return make_transform(Rotation.random(None, rng).as_matrix(), rng.normal(0, 20, 3))


@given(RNG, st.integers(0, 20), st.sampled_from([np.float32, np.float64]))
def test_transforms_compose_and_invert(rng, point_count, dtype):
    first, second = sample_transform(rng), sample_transform(rng)
    points = rng.normal(0, 5, (point_count, 3)).astype(dtype)
    transformed = transform_points(validate_transform(first, "first"), points)
    assert transformed.dtype == dtype
    for actual, expected in [
        (transformed, points @ first[:3, :3].T + first[:3, 3]),
        (transform_points(second, transformed), transform_points(second @ first, points)),
        (transform_points(invert_transform(first), transformed), points),
        (points + compute_rigid_flow(first, points), transformed),
        (apply_transforms(torch.tensor(np.tile(first, (point_count, 1, 1))), torch.tensor(points)), transformed),
        (invert_transforms(torch.tensor(first)), invert_transform(first)),
    ]:
        np.testing.assert_allclose(actual, expected, atol=500 * np.finfo(dtype).eps)


@given(RNG, st.sampled_from([0, 1e-9, np.pi]) | st.floats(1e-6, np.pi))
def test_compute_rotation_angle_is_accurate_from_zero_to_pi(rng, angle):
    axis = Rotation.random(None, rng).apply([1, 0, 0])
    transform = make_transform(Rotation.from_rotvec(angle * axis).as_matrix(), 5)
    assert compute_rotation_angle(transform) == pytest.approx(angle, rel=1e-6)


def test_transform_by_id_selects_transform_and_zeroes_padding():
    rng = np.random.default_rng(0)
    transforms, points = np.array([sample_transform(rng) for _ in range(2)]), np.float32(rng.normal(size=(3, 3)))
    actual = transform_by_id(torch.tensor(transforms), torch.tensor([1, 0, -1]), torch.tensor(points))
    expected = [transform_points(transforms[1], points[0]), transform_points(transforms[0], points[1]), np.zeros(3)]
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@given(RNG)
def test_solve_symmetric_equals_lapack(rng):
    factors, vectors = torch.tensor(rng.normal(size=(5, 3, 3))), torch.tensor(rng.normal(size=(5, 3)))
    matrices = factors @ factors.mT + 0.01 * torch.eye(3)
    torch.testing.assert_close(solve_symmetric(matrices, vectors), torch.linalg.solve(matrices, vectors))
