"""The sample types. Units are meters and seconds, z is up, and points are in the scan's own frame."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

UNKNOWN = -1
"""In `Scan.foreground`: a point that losses and scores ignore. In `Scan.pixels`: a column that is not recorded."""
MAX_POINTS = 20_000_000
"""The limit for one scan. A 128-beam sweep has about a quarter of a million."""
MAX_RING_INDEX = 511

_PER_POINT_FIELDS = ("points", "point_times", "intensity", "labels", "instances", "foreground", "ground", "pixels")


@dataclass(frozen=True, eq=False)
class Scan:
    """One LiDAR sweep, with its optional time, pose and per-point attributes."""

    points: np.ndarray
    """(N, 3)."""
    time: float | None = None
    pose: np.ndarray | None = None
    """(4, 4) float64, world_from_scan."""
    point_times: np.ndarray | None = None
    """(N,) seconds after `time`."""
    intensity: np.ndarray | None = None
    labels: np.ndarray | None = None
    """(N,) class ids, in the data set's own numbering."""
    instances: np.ndarray | None = None
    """(N,) track ids; 0 for none."""
    foreground: np.ndarray | None = None
    """(N,) int8: 1 on movable objects, parked or not, 0 elsewhere, or UNKNOWN."""
    ground: np.ndarray | None = None
    """(N,) bool."""
    pixels: np.ndarray | None = None
    """(N, 2) int16 positions in the sensor's own range image: the ring index, and the column or UNKNOWN."""

    def select(self, selection: np.ndarray) -> Self:
        """Return the scan with only the points in `selection`: indices or a mask."""
        attributes = {name: getattr(self, name) for name in _PER_POINT_FIELDS if getattr(self, name) is not None}
        return replace(self, **{name: values[selection] for name, values in attributes.items()})


@dataclass(frozen=True, eq=False)
class ScanPair:
    """Two sweeps `dt` seconds apart, with the ground truth of their motion where it is known."""

    source: Scan
    target: Scan
    dt: float
    ego_motion: np.ndarray | None = None
    """(4, 4) float64, target_from_source for a static point."""
    flow: np.ndarray | None = None
    """(N, 3) for the source's points, ego-motion included; NaN where unknown."""
    name: str = ""

    def select(self, source_selection: np.ndarray, target_selection: np.ndarray) -> Self:
        """Return the pair with only the selected points of each scan."""
        flow = None if self.flow is None else self.flow[source_selection]
        return replace(
            self, source=self.source.select(source_selection), target=self.target.select(target_selection), flow=flow
        )


def convert_rings_to_pixels(rings: np.ndarray) -> np.ndarray | None:
    """Return `Scan.pixels` for the (N,) `rings`, or None unless all are integers from 0 to MAX_RING_INDEX."""
    if not ((rings >= 0) & (rings <= MAX_RING_INDEX) & (rings == np.floor(rings))).all():
        return None
    pixels = np.full((len(rings), 2), UNKNOWN, np.int16)
    pixels[:, 0] = rings
    return pixels
