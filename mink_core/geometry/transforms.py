"""Rigid transforms as 4 x 4 NumPy matrices, named `target_from_source`. This module does not import torch."""

import numpy as np
from numpy.typing import ArrayLike

from mink_core.errors import InputError
from mink_core.jit import jit_serial
from mink_core.kernels import Array, device_function, uint64


def make_transform(rotation: ArrayLike, translation: ArrayLike) -> np.ndarray:
    transform = np.eye(4)
    transform[:3, :3] = rotation
    transform[:3, 3] = translation
    return transform


def validate_transform(matrix: ArrayLike, name: str) -> np.ndarray:
    """Return a float64 copy of a user's rigid transform, an array or a tensor. `name` is for error messages."""
    transform = np.array(matrix.tolist() if hasattr(matrix, "tolist") else matrix, np.float64)
    if transform.shape != (4, 4) or not np.isfinite(transform).all():
        raise InputError(f"{name} must be a finite 4 x 4 matrix.")
    rotation = transform[:3, :3]
    is_rotation = np.allclose(rotation @ rotation.T, np.eye(3), atol=1e-2) and np.linalg.det(rotation) > 0
    if not (is_rotation and np.allclose(transform[3], (0, 0, 0, 1))):
        raise InputError(f"{name} is not rigid: it needs a rotation at the top left and 0, 0, 0, 1 as its last row.")
    return transform


def make_yaw_transform(yaw: float, translation: ArrayLike = (0.0, 0.0, 0.0)) -> np.ndarray:
    """Return a rotation by `yaw` radians about z, followed by `translation`."""
    cos, sin = np.cos(yaw), np.sin(yaw)
    return make_transform([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]], translation)


def invert_transform(transform: np.ndarray) -> np.ndarray:
    return np.linalg.inv(transform)


def transform_points(transform: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Apply one `transform` (4, 4) to `points` (..., 3) in float64 arithmetic, and keep their dtype."""
    flat_points = np.ascontiguousarray(points, np.promote_types(points.dtype, np.float32)).reshape(-1, 3)
    transformed = _transform_points(np.ascontiguousarray(transform, np.float64), flat_points)
    return transformed.reshape(points.shape).astype(points.dtype, copy=False)


@jit_serial
def _transform_points(transform: np.ndarray, points: np.ndarray) -> np.ndarray:
    """A matrix product would wake NumPy's own threads, which then spin against torch's."""
    transformed = np.empty_like(points)
    for index in range(len(points)):
        x, y, z = points[index, 0], points[index, 1], points[index, 2]
        for axis in range(3):
            rotated = transform[axis, 0] * x + transform[axis, 1] * y + transform[axis, 2] * z
            transformed[index, axis] = rotated + transform[axis, 3]
    return transformed


def compute_rigid_flow(transform: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the displacement of `points` (N, 3) under `transform`, without the rounding of a float32 subtraction."""
    return transform_points(transform - np.eye(4), points)


def compute_rotation_angle(transform: np.ndarray) -> float:
    """Return the angle in radians. The arctangent stays accurate for tiny rotations, unlike the arccosine."""
    rotation = transform[:3, :3]
    return float(np.arctan2(np.linalg.norm(rotation - rotation.T) / np.sqrt(2), np.trace(rotation) - 1))


@device_function
def rotate_vector(transforms: Array, index: int, x: float, y: float, z: float) -> tuple[float, float, float]:
    """In a kernel, apply the rotation of `transforms[index]`, where `transforms` is (T, 4, 4)."""
    row = uint64(index)
    return (
        transforms[row, 0, 0] * x + transforms[row, 0, 1] * y + transforms[row, 0, 2] * z,
        transforms[row, 1, 0] * x + transforms[row, 1, 1] * y + transforms[row, 1, 2] * z,
        transforms[row, 2, 0] * x + transforms[row, 2, 1] * y + transforms[row, 2, 2] * z,
    )


@device_function
def transform_point(transforms: Array, index: int, points: Array, point_index: int) -> tuple[float, float, float]:
    """In a kernel, apply `transforms[index]` to `points[point_index]`."""
    row = uint64(point_index)
    x, y, z = rotate_vector(transforms, index, points[row, 0], points[row, 1], points[row, 2])
    return x + transforms[index, 0, 3], y + transforms[index, 1, 3], z + transforms[index, 2, 3]
