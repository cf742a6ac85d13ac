"""Whether two registered scans show the same scene."""

import logging
from collections.abc import Callable
from typing import NamedTuple

from mink_core.errors import InputError
from mink_core.registration.config import RegistrationConfig

_MIN_LANDMARK_COUNT = 30

_log = logging.getLogger(__name__)


class Overlap(NamedTuple):
    """Weighted counts of both scans' landmarks, which the other scan should contain, or not have seen through."""

    landmark_count: float
    inlier_count: float
    violation_count: float

    @property
    def violation_ratio(self) -> float:
        """Among the landmarks that the other scan observes: about 0.1 for a correct pose, 0.9 for another street."""
        return self.violation_count / max(self.inlier_count + self.violation_count, 1)


def validate_overlap(
    overlap: Overlap, pair_name: str, dt: float, has_poses: bool, measure_registered: Callable[[], Overlap] | None,
    config: RegistrationConfig,
) -> None:  # fmt: skip
    """Raise InputError unless the scans overlap.

    For an ego-motion that the caller gave, `measure_registered` returns the overlap under an estimated one, which
    shows whether the scans or the ego-motion are at fault.
    """
    if overlap.landmark_count < _MIN_LANDMARK_COUNT:
        return
    registered = overlap
    # Walls still overlap under an ego-motion that is a meter off along the street.
    if measure_registered and overlap.violation_ratio > config.max_violation_ratio / 2:
        registered = measure_registered()
    if overlap.violation_ratio <= min(config.max_violation_ratio, 3 * registered.violation_ratio):
        return
    if registered.violation_ratio > config.max_violation_ratio:
        raise InputError(
            f"{pair_name} do not overlap: free_space_violation_ratio={registered.violation_ratio:.2f} "
            f"(maximum {config.max_violation_ratio}) among {registered.landmark_count:.0f} landmarks, dt={dt:g} s. "
            "They show different places, or --dt, --axes or --units is wrong."
        )
    ratios = f"free_space_violation_ratio={overlap.violation_ratio:.2f}, against {registered.violation_ratio:.2f}"
    if has_poses:
        raise InputError(
            f"{pair_name} do not overlap under their poses, though they do without ({ratios}): "
            "a pose must take its LiDAR scan's points into one world frame, in meters."
        )
    _log.warning(f"{pair_name} overlap, but not under the given ego_motion ({ratios}), which is used regardless.")
