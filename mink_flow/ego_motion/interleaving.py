"""Detection of two sensors whose scans alternate in one stream."""

import numpy as np

from mink_core.geometry.transforms import compute_rotation_angle, invert_transform

MOTION_COUNT = 3
"""Consecutive ego-motions that the test needs."""

_MIN_TRANSLATION_JUMP_M, _MIN_ACCELERATION_M_S2 = 0.2, 20.0
_MIN_ROTATION_JUMP_RAD, _MIN_ANGULAR_ACCELERATION_RAD_S2 = np.radians(4), np.radians(400)
_MAX_REPEAT_FRACTION = 0.25


def describe_alternation(ego_motions: np.ndarray, dt: float) -> str | None:
    """Return a description if the middle of `ego_motions` (3, 4, 4) departs from two alike, as no vehicle can.

    With two sensors, every other step adds the transform between them and the next subtracts it.
    """
    jump, repeat = (invert_transform(ego_motions[0]) @ motion for motion in ego_motions[1:])
    distance, angle = np.linalg.norm(jump[:3, 3]), compute_rotation_angle(jump)
    translation_alternates = (
        distance > max(_MIN_TRANSLATION_JUMP_M, _MIN_ACCELERATION_M_S2 * dt**2)
        and np.linalg.norm(repeat[:3, 3]) < _MAX_REPEAT_FRACTION * distance
    )
    rotation_alternates = (
        angle > max(_MIN_ROTATION_JUMP_RAD, _MIN_ANGULAR_ACCELERATION_RAD_S2 * dt**2)
        and compute_rotation_angle(repeat) < _MAX_REPEAT_FRACTION * angle
    )
    if not (translation_alternates or rotation_alternates):
        return None
    return f"the ego-motion alternates by {distance:.2f} m and {np.degrees(angle):.1f} degrees every {dt:g} s"
