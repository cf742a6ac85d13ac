"""The covariance of a registration, and the directions that its scans do not determine. This runs on the host."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import expm
from scipy.spatial.transform import Rotation

from mink_core.geometry.transforms import invert_transform, make_transform

_PLANAR = [0, 1, 5]
"""x, y and yaw, among a twist's (x, y, z, roll, pitch, yaw)."""
_MAX_STD = np.array([10.0, 10.0, 10.0, 1.0, 1.0, 1.0])
"""Of a direction without any information, in meters and radians."""


@dataclass(frozen=True)
class UncertainPose:
    """The true pose is `pose`, preceded by a small twist (x, y, z, roll, pitch, yaw) about the source's sensor."""

    pose: np.ndarray
    """(4, 4): target_from_source."""
    covariance: np.ndarray
    """(6, 6): of the twist, in meters and radians."""
    sensor: np.ndarray
    """(3,): in the source's frame."""
    scene_radius: float
    """The typical range of a landmark in meters, which converts a yaw to a displacement."""

    @classmethod
    def from_information(cls, pose: np.ndarray, rival: np.ndarray, information: np.ndarray, sensor: np.ndarray) -> Self:
        """`rival` (4, 4) is another pose that fits about as well, or `pose` itself."""
        information = information + np.diag(_MAX_STD**-2)
        scene_radius = max(1.0, np.sqrt(2 * information[5, 5] / (information[0, 0] + information[1, 1])))
        estimate = cls(pose, np.linalg.inv(information), sensor, scene_radius)
        ambiguity = estimate.compute_twist(rival)
        return cls(pose, estimate.covariance + np.outer(ambiguity, ambiguity), sensor, scene_radius)

    def compute_twist(self, other: np.ndarray) -> np.ndarray:
        """Return (6,): the twist that takes `pose` to `other` (4, 4), to first order."""
        difference = invert_transform(self.pose) @ other
        translation = (difference - np.eye(4))[:3] @ np.append(self.sensor, 1)
        return np.append(translation, Rotation.from_matrix(difference[:3, :3]).as_rotvec())

    def find_undetermined_directions(self, max_std: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the planar twists whose standard deviation exceeds `max_std` meters, the worst first.

        The directions (D, 3) are orthonormal in (x, y, yaw times `scene_radius`), with deviations (D,) in meters.
        """
        variances, directions = np.linalg.eigh(self._to_planar @ self.covariance @ self._to_planar.T)
        is_undetermined = variances[::-1] > max_std**2
        return directions.T[::-1][is_undetermined], np.sqrt(variances[::-1][is_undetermined])

    def replace_directions(self, directions: np.ndarray, prediction: np.ndarray, std: float) -> Self:
        """Take the motion along `directions` (D, 3) from `prediction` (4, 4), which is uncertain by `std` meters."""
        from_directions = np.linalg.pinv(self._to_planar) @ directions.T
        projection = from_directions @ directions @ self._to_planar
        twist, remainder = projection @ self.compute_twist(prediction), np.eye(6) - projection
        rotation = Rotation.from_rotvec(twist[3:]).as_matrix()
        pose = self.pose @ make_transform(rotation, twist[:3] + self.sensor - rotation @ self.sensor)
        covariance = remainder @ self.covariance @ remainder.T + std**2 * from_directions @ from_directions.T
        return type(self)(pose, covariance, self.sensor, self.scene_radius)

    @property
    def _to_planar(self) -> np.ndarray:
        return np.eye(6)[_PLANAR] * np.array([[1], [1], [self.scene_radius]])


def scale_motion(motion: np.ndarray, factor: float) -> np.ndarray:
    """Return the rigid `motion` (4, 4), continued at constant velocity for `factor` times as long."""
    generator = np.zeros((4, 4))
    generator[:3, :3] = np.cross(np.eye(3), Rotation.from_matrix(motion[:3, :3]).as_rotvec())
    # The translation of the exponential is linear in the velocity, with this matrix.
    integral = expm(np.block([[generator[:3, :3], np.eye(3)], [np.zeros((3, 6))]]))[:3, 3:]
    generator[:3, 3] = np.linalg.solve(integral, motion[:3, 3])
    return expm(factor * generator)
