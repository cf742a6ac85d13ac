"""Object motion in the street frame, where x runs along the center line and y is the offset to its left.

In the world frame, the center line is a circular arc that starts at the origin in the +x direction.
"""

from typing import NamedTuple

import numpy as np

from mink_core.jit import jit_cached

_SPEED_OSCILLATION_RAD_PER_S = 0.9


class MotionPath(NamedTuple):
    """A straight path through (x, y) in the street frame, with at most one turn or lane change that starts there.

    Units are meters, radians and seconds. With the default speed of 0, the path is a static pose.
    """

    x: float
    y: float
    yaw: float = 0.0
    speed: float = 0.0
    """Mean speed over one period of the speed oscillation."""
    initial_distance: float = 0.0
    """Distance along the path from (x, y) at time 0."""
    turn_angle: float = 0.0
    lateral_offset: float = 0.0
    """Displacement to the left at the end of a lane change."""
    maneuver_length: float = 1.0
    """Distance over which the turn or lane change is completed."""
    speed_amplitude: float = 0.0
    """Amplitude of the sinusoidal speed oscillation, as a fraction of `speed`."""
    speed_phase: float = 0.0

    def add_yaw(self, angle: float) -> "MotionPath":
        """Return a copy that is rotated about (x, y) by `angle` radians."""
        return self._replace(yaw=self.yaw + angle)


@jit_cached()
def convert_street_to_world(x: np.ndarray, y: np.ndarray, curvature: float) -> tuple[np.ndarray, np.ndarray]:
    """Map street-frame x and y of any shape to world-frame x and y, in meters. curvature (1/m) must be nonzero."""
    radius = 1 / curvature - y
    return radius * np.sin(x * curvature), 1 / curvature - radius * np.cos(x * curvature)


@jit_cached()
def compute_trajectories(paths: np.ndarray, curvature: float, times: np.ndarray) -> np.ndarray:
    """Evaluate paths (N, 10), rows of `MotionPath` fields, at times (T,). Returns world-frame (x, y, yaw) (N, T, 3)."""
    trajectories = np.empty((len(paths), len(times), 3))
    for path_index in range(len(paths)):
        x, y, yaw, speed, initial_distance, turn_angle, lateral_offset, length, amplitude, phase = paths[path_index]
        for time_index, time in enumerate(times):
            sine_difference = np.sin(_SPEED_OSCILLATION_RAD_PER_S * time + phase) - np.sin(phase)
            distance = initial_distance + speed * (time + amplitude * sine_difference / _SPEED_OSCILLATION_RAD_PER_S)
            # A turn is a circular arc and a lane change is a smoothstep, both parameterized by maneuver_fraction.
            maneuver_fraction = min(max(distance / length, 0.0), 1.0)
            angle = turn_angle * maneuver_fraction
            chord = length * maneuver_fraction * np.sinc(angle / (2 * np.pi))
            straight_distance = distance - length * maneuver_fraction
            lane_offset = lateral_offset * maneuver_fraction**2 * (3 - 2 * maneuver_fraction)
            forward = chord * np.cos(angle / 2) + straight_distance * np.cos(angle)
            left = chord * np.sin(angle / 2) + straight_distance * np.sin(angle) + lane_offset
            street_x = x + forward * np.cos(yaw) - left * np.sin(yaw)
            street_y = y + forward * np.sin(yaw) + left * np.cos(yaw)
            angle += yaw + np.arctan(6 * lateral_offset * maneuver_fraction * (1 - maneuver_fraction) / length)
            world_x, world_y = convert_street_to_world(street_x, street_y, curvature)
            trajectories[path_index, time_index] = world_x, world_y, angle + street_x * curvature
    return trajectories
