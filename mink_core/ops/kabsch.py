"""Weighted rigid fits (Kabsch) for many segments of points in one call."""

import math
from typing import Any

import torch
from torch import Tensor

from mink_core.geometry.batched import get_skew_vectors, make_transforms, solve_symmetric
from mink_core.kernels import Array, device_function, element_kernel, float64, local_array
from mink_core.ops.segments import Segments

_TIE_BREAK_M2 = 1e-9
_GRADIENT_DAMPING_M2 = 1e-6
_MAX_JACOBI_SWEEPS = 12


def fit_rigid_transforms(
    source: Tensor, target: Tensor, weights: Tensor, segments: Segments, rotation_regularization: float = 0.0
) -> Tensor:
    """Return (S, 4, 4): for each segment, the target_from_source transform that best aligns its (R, 3) points.

    Each result is a proper rotation with a finite gradient. What the points do not determine (the rotation about a
    line, or everything if the `weights` (R,) are zero) stays at the identity. `rotation_regularization`, in square
    meters, suppresses the rotation of segments whose variance is not well above it.
    """
    points, weights = torch.cat([source, target], 1).double(), weights.double()[:, None]
    sums = segments.sum(torch.cat([weights * points, weights], 1))
    total_weights = sums[:, 6:].clamp_min(1e-12)
    centers = sums[:, :6] / total_weights
    offsets = points - segments.broadcast(centers)
    covariances = segments.sum((weights * offsets[:, 3:])[:, :, None] * offsets[:, None, :3]) / total_weights[..., None]
    identity = torch.eye(3, dtype=points.dtype, device=points.device)
    rotations = _NearestRotation.apply(covariances + (rotation_regularization + _TIE_BREAK_M2) * identity)
    translations = centers[:, 3:] - (rotations * centers[:, None, :3]).sum(2)
    return make_transforms(rotations, translations).to(source.dtype)


class _NearestRotation(torch.autograd.Function):
    """The rotation of the polar decomposition. torch's SVD synchronizes on CUDA, and its gradient divides by
    differences of singular values, which vanish for any symmetric object.

    The rotation's own gradient divides by their sums, which vanish only for a line or a point; damping covers those.
    """

    @staticmethod
    def forward(ctx: Any, matrices: Tensor) -> Tensor:
        # The translation still carries any NaN, so that a training step can detect it.
        matrices = matrices.nan_to_num(0, 0, 0)
        rotations = matrices.new_empty(matrices.shape)
        _compute_nearest_rotations(len(matrices), matrices, rotations=rotations)
        ctx.save_for_backward(matrices, rotations)
        return rotations

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        matrices, rotations = ctx.saved_tensors
        stretches, identity = rotations.mT @ matrices, torch.eye(3, dtype=matrices.dtype, device=matrices.device)
        traces = stretches.diagonal(dim1=1, dim2=2).sum(1)[:, None, None]
        systems = (traces + _GRADIENT_DAMPING_M2) * identity - stretches
        angular = solve_symmetric(systems, get_skew_vectors(rotations.mT @ gradient))
        return torch.linalg.cross(rotations, angular[:, None].expand_as(rotations))


@element_kernel(64)
def _compute_nearest_rotations(index: int, matrices: Array, rotations: Array) -> None:
    """Horn's method: the rotation's quaternion is the dominant eigenvector of a symmetric 4 x 4 matrix."""
    horn, vectors = local_array(16, float64), local_array(16, float64)
    trace = matrices[index, 0, 0] + matrices[index, 1, 1] + matrices[index, 2, 2]
    horn[0] = trace
    for row in range(3):
        after, before = (row + 1) % 3, (row + 2) % 3
        horn[1 + row] = horn[4 + 4 * row] = matrices[index, before, after] - matrices[index, after, before]
        for column in range(3):
            symmetric = matrices[index, row, column] + matrices[index, column, row]
            horn[5 + 4 * row + column] = symmetric - trace if row == column else symmetric
    _diagonalize_matrix(horn, vectors)
    best = 0
    for column in range(1, 4):
        if horn[5 * column] > horn[5 * best]:
            best = column
    w = vectors[best]
    for row in range(3):
        after, before = (row + 1) % 3, (row + 2) % 3
        x, y, z = vectors[4 + 4 * row + best], vectors[4 + 4 * after + best], vectors[4 + 4 * before + best]
        rotations[index, row, row] = 1 - 2 * (y * y + z * z)
        rotations[index, row, after], rotations[index, after, row] = 2 * (x * y - w * z), 2 * (x * y + w * z)


@device_function
def _diagonalize_matrix(matrix: Array, vectors: Array) -> None:
    """Diagonalize a flat symmetric 4 x 4 `matrix` by Jacobi rotations. `vectors` gets the eigenvectors as columns."""
    for entry in range(16):
        vectors[entry] = 1 if entry % 5 == 0 else 0
    for _ in range(_MAX_JACOBI_SWEEPS):
        is_diagonal = True
        for p in range(3):
            for q in range(p + 1, 4):
                off_diagonal = matrix[4 * p + q]
                if abs(off_diagonal) <= 1e-16 * (abs(matrix[5 * p]) + abs(matrix[5 * q])):
                    continue
                is_diagonal, ratio = False, (matrix[5 * q] - matrix[5 * p]) / (2 * off_diagonal)
                tangent = (1 if ratio >= 0 else -1) / (abs(ratio) + math.sqrt(ratio * ratio + 1))
                cos = 1 / math.sqrt(tangent * tangent + 1)
                _rotate_lines(matrix, p, q, 4, cos, tangent * cos)
                _rotate_lines(matrix, 4 * p, 4 * q, 1, cos, tangent * cos)
                _rotate_lines(vectors, p, q, 4, cos, tangent * cos)
                matrix[4 * p + q] = matrix[4 * q + p] = 0
        if is_diagonal:
            return


@device_function
def _rotate_lines(matrix: Array, first: int, second: int, stride: int, cos: float, sin: float) -> None:
    """Apply a Givens rotation to two rows (stride 1) or two columns (stride 4)."""
    for offset in range(0, 4 * stride, stride):
        a, b = matrix[first + offset], matrix[second + offset]
        matrix[first + offset], matrix[second + offset] = cos * a - sin * b, sin * a + cos * b
