"""Collision detection between moving rectangles in bird's-eye view, by the separating axis test."""

import numpy as np

from mink_core.jit import jit_cached


@jit_cached()
def has_collision(
    trajectory: np.ndarray, half_size: np.ndarray, obstacle_trajectories: np.ndarray, obstacle_half_sizes: np.ndarray
) -> bool:
    """Return whether a rectangle overlaps any of N obstacles at any of T times.

    trajectory (T, 3) and obstacle_trajectories (N, T, 3) hold (x, y, yaw). half_size (2,) and obstacle_half_sizes
    (N, 2) hold half of the length and width, in meters.
    """
    for index in range(len(obstacle_trajectories)):
        max_distance = half_size[0] + half_size[1] + obstacle_half_sizes[index, 0] + obstacle_half_sizes[index, 1]
        for time_index in range(len(trajectory)):
            dx = obstacle_trajectories[index, time_index, 0] - trajectory[time_index, 0]
            dy = obstacle_trajectories[index, time_index, 1] - trajectory[time_index, 1]
            if dx * dx + dy * dy > max_distance * max_distance:
                continue
            yaw, obstacle_yaw = trajectory[time_index, 2], obstacle_trajectories[index, time_index, 2]
            if not (
                _has_separating_axis(dx, dy, yaw, obstacle_yaw, half_size, obstacle_half_sizes[index])
                or _has_separating_axis(dx, dy, obstacle_yaw, yaw, obstacle_half_sizes[index], half_size)
            ):
                return True
    return False


@jit_cached()
def _has_separating_axis(
    dx: float, dy: float, yaw: float, other_yaw: float, half_size: np.ndarray, other_half_size: np.ndarray
) -> bool:
    """Return whether an axis of the first rectangle separates it from the other, whose center is (dx, dy) away."""
    cos, sin = abs(np.cos(other_yaw - yaw)), abs(np.sin(other_yaw - yaw))
    forward, left = dx * np.cos(yaw) + dy * np.sin(yaw), dy * np.cos(yaw) - dx * np.sin(yaw)
    return (
        abs(forward) > half_size[0] + other_half_size[0] * cos + other_half_size[1] * sin
        or abs(left) > half_size[1] + other_half_size[0] * sin + other_half_size[1] * cos
    )
