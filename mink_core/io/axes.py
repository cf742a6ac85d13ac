"""Conversion from a recording's axes, units and mounting to meters with z up."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from mink_core.errors import InputError
from mink_core.io.column_names import METERS_PER_UNIT
from mink_core.io.input_options import InputOptions

_DIRECTIONS = {"f": (1, 0, 0), "b": (-1, 0, 0), "l": (0, 1, 0), "r": (0, -1, 0), "u": (0, 0, 1), "d": (0, 0, -1)}


@dataclass(frozen=True, eq=False)
class AxisConversion:
    upright_from_raw: np.ndarray
    """(4, 4) change of axes and units, which applies to both the scans and their poses."""
    level_from_upright: np.ndarray
    """(4, 4) rotation about the sensor origin that removes the mounting tilt."""

    @property
    def scan_from_raw(self) -> np.ndarray:
        return self.level_from_upright @ self.upright_from_raw

    def convert_poses(self, world_from_raw: np.ndarray) -> np.ndarray:
        """Return (K, 4, 4) world_from_scan, with the world frame also in meters and z up."""
        return self.upright_from_raw @ world_from_raw @ np.linalg.inv(self.scan_from_raw)


def build_axis_conversion(options: InputOptions, up_vector: np.ndarray | None = None) -> AxisConversion:
    """`up_vector` (3,) is the vertical in the raw frame, if the recording stores it. `options.tilt` overrides it."""
    directions = np.array([_DIRECTIONS.get(letter, (0, 0, 0)) for letter in options.axes.lower()], float).T
    if directions.shape != (3, 3) or not np.linalg.det(directions):
        raise InputError(
            f"axes must be three letters, one each of f/b, l/r and u/d, such as rdf, not {options.axes!r}."
        )
    upright_from_raw, level_from_upright = np.eye(4), np.eye(4)
    upright_from_raw[:3, :3] = directions * METERS_PER_UNIT[options.units]
    if options.tilt is not None:
        level_from_upright[:3, :3] = Rotation.from_euler("xy", options.tilt, degrees=True).as_matrix()
    elif up_vector is not None and not np.allclose(up_vector, (0, 0, 1), atol=1e-6):
        # The shortest rotation preserves the sensor's yaw.
        level_from_upright[:3, :3] = Rotation.align_vectors([(0, 0, 1)], [up_vector])[0].as_matrix()
    return AxisConversion(upright_from_raw, level_from_upright)
