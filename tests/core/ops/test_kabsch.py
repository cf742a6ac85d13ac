import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from mink_core.geometry.batched import apply_transforms
from mink_core.ops.kabsch import fit_rigid_transforms
from mink_core.ops.segments import Segments


def fit_single_segment(source, target, weights=None):
    weights = torch.ones(len(source)) if weights is None else weights
    return fit_rigid_transforms(source, target, weights, Segments.from_sizes(torch.tensor([len(source)])))[0]


@given(st.integers(0, 999), st.integers(1, 6))
def test_fit_recovers_each_segment_and_ignores_zero_weights(seed, segment_count):
    rng = np.random.default_rng(seed)
    expected = torch.eye(4).repeat(segment_count, 1, 1)
    expected[:, :3, :3] = torch.from_numpy(Rotation.random(segment_count, rng).as_matrix())
    expected[:, :3, 3] = torch.from_numpy(rng.normal(0, 5, (segment_count, 3)))
    segments = Segments.from_sizes(torch.full((segment_count,), 12))
    source = torch.from_numpy(rng.normal(20, 2, (12 * segment_count, 3))).float()
    target, weights = (
        apply_transforms(expected[segments.ids], source),
        torch.from_numpy(rng.uniform(0.1, 1, 12 * segment_count)),
    )
    target[::12] += 9
    weights[::12] = 0
    torch.testing.assert_close(fit_rigid_transforms(source, target, weights, segments), expected, atol=1e-3, rtol=0)


@given(st.integers(0, 999), st.integers(4, 40))
def test_fit_of_unrelated_points_equals_scipy(seed, point_count):
    rng = np.random.default_rng(seed)
    source, target, weights = (
        rng.normal(5, 3, (point_count, 3)),
        rng.normal(-9, 1, (point_count, 3)),
        rng.uniform(0.1, 1, point_count),
    )
    source_center, target_center = (np.average(points, 0, weights) for points in (source, target))
    rotation = Rotation.align_vectors(target - target_center, source - source_center, weights)[0].as_matrix()
    actual = fit_single_segment(*map(torch.from_numpy, (source, target, weights))).numpy()
    np.testing.assert_allclose(
        actual[:3], np.column_stack([rotation, target_center - rotation @ source_center]), atol=1e-5
    )


def test_regularized_fit_with_padding_equals_svd_and_passes_gradcheck():
    torch.manual_seed(0)
    source, target, weights = torch.randn(18, 3).double(), torch.randn(18, 3).double(), torch.rand(18).double()
    segments = Segments.from_ids(torch.tensor([0] * 7 + [2] * 9 + [-1] * 2), 3)
    transforms = fit_rigid_transforms(source, target, weights, segments, 0.05)
    torch.testing.assert_close(transforms[1], torch.eye(4).double())
    for index in (0, 2):
        mask = segments.ids == index
        fractions = weights[mask] / weights[mask].sum()
        centered_source, centered_target = (points[mask] - fractions @ points[mask] for points in (source, target))
        u, _, vh = torch.linalg.svd(centered_target.T * fractions @ centered_source + 0.05 * torch.eye(3))
        u[:, 2] *= torch.linalg.det(u @ vh)
        torch.testing.assert_close(transforms[index, :3, :3], u @ vh, atol=1e-6, rtol=0)
    inputs = [tensor.requires_grad_() for tensor in (source, target, weights)]
    assert torch.autograd.gradcheck(lambda *tensors: fit_rigid_transforms(*tensors, segments, 0.05), inputs)


@given(st.integers(0, 999), st.integers(1, 12), st.integers(0, 3))
def test_fit_is_exact_for_points_of_any_rank(seed, point_count, rank):
    rng = np.random.default_rng(seed)
    source = rng.normal(size=(point_count, rank)) @ rng.normal(size=(rank, 3)) + rng.normal(0, 30, 3)
    target = Rotation.random(None, rng).apply(source) + rng.normal(0, 5, 3)
    actual = fit_single_segment(*map(torch.from_numpy, (source, target))).numpy()
    np.testing.assert_allclose(source @ actual[:3, :3].T + actual[:3, 3], target, atol=1e-4)
    assert np.linalg.det(actual) == pytest.approx(1)


CUBE = torch.cartesian_prod(*[torch.tensor([-1.0, 1.0])] * 3)
DEGENERATE_INPUTS = {
    "collinear": (torch.linspace(0, 1, 8)[:, None] * torch.tensor([1.0, 2, 3]), 1.0),
    "planar": (CUBE * torch.tensor([1.0, 1, 0]), 1.0),
    "symmetric": (CUBE, 1.0),
    "one point": (torch.ones(1, 3), 1.0),
    "two points": (CUBE[:2], 1.0),
    "tiny": (CUBE * 1e-7, 1.0),
    "no weight": (CUBE, 0.0),
    "no points": (CUBE[:0], 1.0),
}


@pytest.mark.parametrize("mirror", [1.0, -1.0])
@pytest.mark.parametrize("name", DEGENERATE_INPUTS)
def test_degenerate_fit_is_proper_rotation_with_finite_gradient(name, mirror):
    points, weight = DEGENERATE_INPUTS[name]
    inputs = [points.clone(), points * torch.tensor([mirror, 1, 1]) + 0.5, torch.full((len(points),), weight)]
    transform = fit_single_segment(*(tensor.requires_grad_() for tensor in inputs))
    (transform * torch.arange(16.0).view(4, 4)).sum().backward()
    torch.testing.assert_close(transform[:3, :3] @ transform[:3, :3].T, torch.eye(3), atol=1e-5, rtol=0)
    assert torch.linalg.det(transform).item() == pytest.approx(1, abs=1e-5)
    assert all(tensor.grad.isfinite().all() for tensor in inputs)


def test_unconstrained_rotation_is_identity():
    line = DEGENERATE_INPUTS["collinear"][0].double()
    torch.testing.assert_close(fit_single_segment(line, line + 2)[:3, :3], torch.eye(3).double(), atol=1e-5, rtol=0)
    torch.testing.assert_close(fit_single_segment(CUBE, CUBE + 2, torch.zeros(8)), torch.eye(4))


@pytest.mark.parametrize("name", ["symmetric", "planar", "random", "mirrored"])
def test_gradient_equals_finite_differences(name):
    torch.manual_seed(0)
    source = DEGENERATE_INPUTS[name][0].double() if name in DEGENERATE_INPUTS else torch.randn(8, 3).double()
    target = source * torch.tensor([-1 if name == "mirrored" else 1, 1, 1]) + 1
    assert torch.autograd.gradcheck(
        fit_single_segment, [x.requires_grad_() for x in (source, target, torch.ones(8).double())]
    )
