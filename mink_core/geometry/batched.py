"""Differentiable operations on batches of transforms and 3 x 3 systems. None synchronizes with the host."""

import torch
from torch import Tensor
from torch.nn import functional

from mink_core.geometry.transforms import transform_point
from mink_core.kernels import Array, element_kernel


def make_transforms(rotations: Tensor, translations: Tensor) -> Tensor:
    """(..., 3, 3) and (..., 3) to (..., 4, 4)."""
    transforms = functional.pad(torch.cat([rotations, translations[..., None]], -1), (0, 0, 0, 1))
    transforms[..., 3, 3].fill_(1)
    return transforms


def make_translations(translations: Tensor) -> Tensor:
    """(N, 3) to (N, 4, 4)."""
    identity = torch.eye(3, dtype=translations.dtype, device=translations.device)
    return make_transforms(identity.expand(len(translations), 3, 3), translations)


def invert_transforms(transforms: Tensor) -> Tensor:
    """Invert rigid `transforms` (..., 4, 4)."""
    rotations = transforms[..., :3, :3]
    return make_transforms(rotations.mT, -(rotations * transforms[..., :3, 3:]).sum(-2))


def apply_transforms(transforms: Tensor, points: Tensor) -> Tensor:
    """Apply each of `transforms` (..., 3 or 4, 4) to the matching one of `points` (..., 3)."""
    x, y, z, translation = transforms[..., :3, :].unbind(-1)
    return translation.addcmul(x, points[..., :1]).addcmul_(y, points[..., 1:2]).addcmul_(z, points[..., 2:])


def solve_symmetric(matrices: Tensor, vectors: Tensor) -> Tensor:
    """Solve symmetric positive definite `matrices` (N, 3, 3) for `vectors` (N, 3), by Cramer's rule in float64."""
    rows = matrices.double()
    cofactors = torch.linalg.cross(rows.roll(-1, 1), rows.roll(1, 1))
    determinants = (rows[:, 0] * cofactors[:, 0]).sum(1, keepdim=True)
    return ((cofactors * vectors[:, None]).sum(2) / determinants).to(vectors.dtype)


def get_skew_vectors(matrices: Tensor) -> Tensor:
    """Return (N, 3): the vectors whose cross-product matrices are `matrices - matrices.mT`, for (N, 3, 3)."""
    skew = matrices - matrices.mT
    return torch.stack([skew[:, 2, 1], skew[:, 0, 2], skew[:, 1, 0]], 1)


def transform_by_id(transforms: Tensor, ids: Tensor, points: Tensor) -> Tensor:
    """Apply `transforms[ids[i]]` to each of `points` (N, 3) float32, without a gradient. An id of -1 gives zeros."""
    transformed = points.new_empty(len(points), 3)
    _transform_by_id(len(points), transforms.float(), ids, points, transformed=transformed)
    return transformed


@element_kernel(8192)
def _transform_by_id(index: int, transforms: Array, ids: Array, points: Array, transformed: Array) -> None:
    point = transform_point(transforms, ids[index], points, index) if ids[index] >= 0 else (0.0, 0.0, 0.0)
    transformed[index, 0], transformed[index, 1], transformed[index, 2] = point
