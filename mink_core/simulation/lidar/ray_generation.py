"""Generation of the rays of one sweep. A column is the set of rays that one unit emits at one azimuth step."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from mink_core.simulation.lidar.rig import LidarUnit


@dataclass(frozen=True, eq=False)
class SweepRays:
    """R rays in C consecutive columns. The rays of a column have one origin and time, and are nearly coplanar."""

    beam_counts: np.ndarray
    """(C,) number of rays in each column."""
    time_fractions: np.ndarray
    """(C,) time of each column as a fraction of the sweep duration, from -0.5 to 0.5."""
    origins: np.ndarray
    """(C, 3) float32, in meters."""
    column_axes: np.ndarray
    """(C, 2, 3) float32: the direction at zero elevation, and the normal of the column's plane."""
    directions: np.ndarray
    """(R, 3) float32 unit vectors."""
    range_biases: np.ndarray
    """(R,) float32 range calibration error of each ray's beam, in meters."""

    @cached_property
    def column_indices(self) -> np.ndarray:
        """(R,) column index of each ray."""
        return np.arange(len(self.beam_counts)).repeat(self.beam_counts)

    def compute_points(self, ranges: np.ndarray, ray_indices: np.ndarray) -> np.ndarray:
        """Convert ranges (N,) in meters along the rays ray_indices (N,) to points (N, 3) in the rays' frame."""
        origins = self.origins.take(self.column_indices[ray_indices], 0)
        return origins + ranges[:, None] * self.directions.take(ray_indices, 0)


def generate_rays(
    units: list[LidarUnit], column_phases: np.ndarray, output_from_vehicle: np.ndarray, with_calibration_errors: bool
) -> SweepRays:
    """Generate the rays of all U units in the output frame.

    column_phases (U,) offsets each unit's first column by a fraction of its azimuth step. output_from_vehicle
    (3, 4, 4) holds the poses at the start, middle and end of the sweep. with_calibration_errors selects the true
    beam elevations instead of the nominal ones.
    """
    unit_rays = [
        _generate_unit_rays(unit, column_phase, output_from_vehicle, with_calibration_errors)
        for unit, column_phase in zip(units, column_phases, strict=True)
    ]
    return SweepRays(
        *(np.concatenate([getattr(rays, field.name) for rays in unit_rays]) for field in fields(SweepRays))
    )


def _generate_unit_rays(
    unit: LidarUnit, column_phase: float, output_from_vehicle: np.ndarray, with_calibration_errors: bool
) -> SweepRays:
    column_count = max(1, round(unit.horizontal_fov / abs(unit.azimuth_step)))
    steps = np.arange(column_count) + column_phase
    time_fractions = steps / column_count - 0.5
    azimuths = unit.start_azimuth + steps * unit.azimuth_step
    cos, sin = np.cos(azimuths), np.sin(azimuths)
    column_from_unit = np.zeros((column_count, 3, 3))
    column_from_unit[:, 0, 0], column_from_unit[:, 0, 1] = cos, sin
    column_from_unit[:, 1, 0], column_from_unit[:, 1, 1] = -sin, cos
    column_from_unit[:, 2, 2] = 1

    # The rotation within one sweep is small, so the pose matrices are interpolated linearly.
    start_pose, middle_pose, end_pose = output_from_vehicle[:, :3]
    column_poses = middle_pose + time_fractions[:, None, None] * (end_pose - start_pose)
    rotations, translations = column_poses[:, :, :3], column_poses[:, :, 3]
    column_from_output = (column_from_unit @ unit.rotation.T @ rotations.transpose(0, 2, 1)).astype(np.float32)

    elevations = unit.elevations + with_calibration_errors * unit.elevation_errors
    azimuth_offsets = unit.azimuth_offsets * unit.azimuth_step
    cos_elevations = np.cos(elevations)
    beam_directions = np.stack(
        [cos_elevations * np.cos(azimuth_offsets), cos_elevations * np.sin(azimuth_offsets), np.sin(elevations)],
        axis=1,
        dtype=np.float32,
    )
    return SweepRays(
        beam_counts=np.full(column_count, len(beam_directions)),
        time_fractions=time_fractions,
        origins=(rotations @ unit.position + translations).astype(np.float32),
        column_axes=column_from_output[:, :2],
        directions=(beam_directions @ column_from_output).reshape(-1, 3),
        range_biases=np.tile(unit.range_biases.astype(np.float32), column_count),
    )
