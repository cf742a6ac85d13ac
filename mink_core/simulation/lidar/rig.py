"""LiDAR units and sensor rigs. The vehicle frame has its origin on the ground below the rig, x forward and z up."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from mink_core.geometry.transforms import make_yaw_transform
from mink_core.simulation.config import SensorName, SimulatorConfig
from mink_core.simulation.sampling import sample_choice, sample_sign

_SENSOR_WEIGHTS: dict[SensorName, float] = {
    "hdl64": 20,
    "hdl32": 12,
    "vlp16": 4,
    "ouster": 12,
    "horizon": 14,
    "stacked": 18,
    "bumpers": 10,
    "sectors": 10,
}
_VEHICLE_ONLY_SENSOR_NAMES = ("stacked", "bumpers", "sectors")
_REVOLUTION_RAD = 2 * np.pi
_MAST_HEIGHT_BOUNDS_M = (3.0, 7.0)
_ROBOT_HEIGHT_BOUNDS_M = (0.3, 1.2)
_MAX_MAST_PITCH_RAD, _MAST_ROLL_STD_RAD = np.radians(15), np.radians(1.5)


@dataclass(frozen=True)
class LidarUnit:
    """One spinning LiDAR with B beams. Angles are in radians."""

    position: np.ndarray
    """(3,) in the vehicle frame, in meters."""
    rotation: np.ndarray
    """(3, 3) vehicle_from_unit: a small mounting error, or the tilt on a mast."""
    elevations: np.ndarray
    """(B,) nominal beam elevations."""
    azimuth_offsets: np.ndarray
    """(B,) azimuth of each beam relative to its column, in multiples of azimuth_step."""
    elevation_errors: np.ndarray
    """(B,) true minus nominal elevation."""
    range_biases: np.ndarray
    """(B,) measured minus true range, in meters."""
    azimuth_step: float
    """Angle between consecutive columns; positive for counterclockwise rotation."""
    start_azimuth: float
    horizontal_fov: float = _REVOLUTION_RAD
    """Azimuth interval that one sweep covers."""

    def restrict_fov(self, center_azimuth: float, horizontal_fov: float) -> "LidarUnit":
        """Return a copy that sweeps only horizontal_fov around center_azimuth."""
        start_azimuth = center_azimuth - np.sign(self.azimuth_step) * horizontal_fov / 2
        return replace(self, start_azimuth=start_azimuth, horizontal_fov=horizontal_fov)


@dataclass(frozen=True)
class SensorRig:
    """The LiDAR units of one vehicle, the frame of their merged scan, and their noise parameters."""

    units: list[LidarUnit]
    vehicle_from_scan: np.ndarray
    """(4, 4)."""
    ego_roof_height_m: float | None
    """None if the scans contain no returns from the ego vehicle."""
    range_noise_std_m: float
    detection_range_m: float
    """Range at which half of the rays are dropped on a surface of reflectance 1 at normal incidence."""
    base_drop_probability: float
    """Ray drop probability that is independent of range and surface."""


def sample_rig(rng: Generator, config: SimulatorConfig) -> SensorRig:
    """Sample the units, mounting, scan frame and noise parameters of the rig that config.sensor names."""
    is_indoor, is_roadside = config.scene == "indoor", config.mount == "roadside"
    is_on_vehicle = not (is_indoor or is_roadside)
    weights = {
        name: weight
        for name, weight in _SENSOR_WEIGHTS.items()
        if is_on_vehicle or name not in _VEHICLE_ONLY_SENSOR_NAMES
    }
    sensor_name = sample_choice(rng, weights) if config.sensor == "random" else config.sensor
    if is_on_vehicle:
        height = rng.uniform(1.6, 2.1) if rng.random() < 0.8 else rng.uniform(0.7, 2.4)
    else:
        height = rng.uniform(*(_ROBOT_HEIGHT_BOUNDS_M if is_indoor else _MAST_HEIGHT_BOUNDS_M))
    units = _sample_units(rng, sensor_name, height, config)
    if not is_on_vehicle:  # The offsets of the other units are those of a car.
        units = units[:1]
    if config.sensor == "random" and len(units) == 1 and rng.random() < 0.08:
        units = [units[0].restrict_fov(0.0, rng.uniform(1.4, 4.5))]
    if config.horizontal_fov_deg is not None:
        units = [units[0].restrict_fov(0.0, np.radians(config.horizontal_fov_deg))]
    if is_roadside:
        tilt = Rotation.from_euler("xy", [rng.normal(0, _MAST_ROLL_STD_RAD), rng.uniform(0, _MAX_MAST_PITCH_RAD)])
        units = [replace(units[0], position=np.array([0, 0, height]), rotation=tilt.as_matrix())]
    vehicle_from_scan = _sample_scan_frame(rng, height, units[0].rotation, config.sensor_frame or is_indoor)
    is_roof_visible = is_on_vehicle and height > 1.6 and sensor_name != "bumpers" and rng.random() < 0.25
    return SensorRig(
        units=units,
        vehicle_from_scan=vehicle_from_scan,
        ego_roof_height_m=height - rng.uniform(0.3, 0.5) if is_roof_visible else None,
        range_noise_std_m=0.005 + 0.025 * rng.random() ** 1.5,
        detection_range_m=rng.uniform(350, 1100),
        base_drop_probability=0.12 * rng.random() ** 3,
    )


def _sample_scan_frame(
    rng: Generator, sensor_height: float, sensor_rotation: np.ndarray, force_sensor_frame: bool
) -> np.ndarray:
    """Sample vehicle_from_scan (4, 4): a yaw, and an origin at the sensor or near the ground behind it."""
    sensor_origin = (0.0, 0.0, sensor_height)
    origin = sensor_origin
    if rng.random() >= 0.55:
        origin = (-rng.uniform(0, 1.5), 0.0, sample_choice(rng, {0.0: 2, 0.33: 1}))
    if force_sensor_frame:  # Applied after sampling, so that the option does not affect the later draws.
        origin = sensor_origin
    yaw = sample_choice(rng, {0.0: 6, -np.pi / 2: 1.5, np.pi: 0.7, rng.uniform(0, _REVOLUTION_RAD): 1.8})
    vehicle_from_scan = make_yaw_transform(yaw, origin)
    if origin == sensor_origin:
        vehicle_from_scan[:3, :3] = sensor_rotation @ vehicle_from_scan[:3, :3]
    return vehicle_from_scan


def _sample_units(rng: Generator, sensor_name: SensorName, height: float, config: SimulatorConfig) -> list[LidarUnit]:
    """Sample the units of one rig, whose main unit is `height` meters above the ground."""
    spin_sign = sample_sign(rng)
    start_azimuth = sample_choice(rng, {np.pi: 1, rng.uniform(0, _REVOLUTION_RAD): 1})

    def sample_unit(
        beam_count: int, column_count: float, min_deg: float, max_deg: float, concentration: float = 0.0
    ) -> LidarUnit:
        beam_count, column_count = int(np.clip(beam_count, *config.beams)), int(np.clip(column_count, *config.columns))
        elevations = _compute_elevations(beam_count, min_deg, max_deg, concentration)
        elevations += rng.normal(0, rng.uniform(0, 0.12), beam_count) * np.gradient(elevations)
        rotation = Rotation.from_rotvec(rng.normal(0, sample_choice(rng, {0.006: 4, 0.02: 1}), 3)).as_matrix()
        elevation_errors, range_biases = rng.normal(0, rng.uniform(0, (4e-4, 0.015))[:, None], (2, beam_count))
        return LidarUnit(
            position=np.array([0, 0, height]),
            rotation=rotation,
            elevations=elevations,
            azimuth_offsets=rng.uniform(-0.5, 0.5, beam_count) * (rng.random() < 0.8),
            elevation_errors=elevation_errors,
            range_biases=range_biases,
            azimuth_step=spin_sign * _REVOLUTION_RAD / column_count,
            start_azimuth=start_azimuth,
        )

    match sensor_name:
        case "hdl64":
            return [sample_unit(64, rng.uniform(1500, 2100), -24.5, rng.uniform(2, 3.5), 0.06)]
        case "hdl32":
            return [sample_unit(32, sample_choice(rng, {1085: 3, 2170: 1}), -30.7, 10.7)]
        case "vlp16":
            return [sample_unit(16, 1800, -15, 15)]
        case "ouster":
            resolution = sample_choice(rng, {(32, 1024): 1, (64, 1024): 3, (64, 2048): 1, (128, 1024): 2})
            half_fov_deg = sample_choice(rng, {11.25: 1, 16.6: 2, 22.5: 3, 45.0: 0.5})
            return [sample_unit(*resolution, -half_fov_deg, half_fov_deg)]
        case "horizon":
            beam_count = sample_choice(rng, {32: 2, 40: 3, 64: 3, 128: 0.7})
            return [sample_unit(beam_count, rng.uniform(1000, 1900), *rng.uniform((-26, 2, 0.15), (-16, 15, 1)))]
        case "stacked":
            upper_unit = sample_unit(32, 1800, -25, 15, 1.2)
            lower_unit = sample_unit(32, 1800, *sample_choice(rng, {(-25, 15): 1, (-15, 25): 1}), 1.2)
            lower_position = np.array([0, 0, height - 0.12])
            return [upper_unit, replace(lower_unit, position=lower_position, start_azimuth=start_azimuth + np.pi)]
        case "bumpers":
            beam_count = sample_choice(rng, {40: 1, 64: 1})
            units = [sample_unit(beam_count, rng.uniform(1100, 1800), -25, rng.uniform(3, 15), rng.uniform(0.1, 0.8))]
            bumper_height = rng.uniform(0.5, 0.9)
            for side in (-1, 1):
                unit = sample_unit(32, 1200, -25, 12, 0.6).restrict_fov(center_azimuth=side, horizontal_fov=3.4)
                units.append(replace(unit, position=np.array([2.2, 0.8 * side, bumper_height])))
            return units
        case "sectors":
            unit_count = sample_choice(rng, {3: 1, 4: 3})
            column_count, min_deg, max_deg, concentration = rng.uniform((1000, -22, 4, 0.1), (1700, -12, 14, 0.7))
            return [
                replace(
                    sample_unit(64, column_count, min_deg, max_deg, concentration).restrict_fov(azimuth, 2.1),
                    position=np.array([0.6 * np.cos(azimuth), 0.5 * np.sin(azimuth), height]),
                )
                for azimuth in np.arange(unit_count) * _REVOLUTION_RAD / unit_count
            ]


def _compute_elevations(beam_count: int, min_deg: float, max_deg: float, concentration: float) -> np.ndarray:
    """Return (beam_count,) elevations in radians from min_deg to max_deg.

    They are uniformly spaced at concentration 0, and denser around -1 degree as concentration increases.
    """
    warp = concentration + 1e-6
    start, end = np.arcsinh((np.array([min_deg, max_deg]) + 1) * warp)
    return np.radians(np.sinh(np.linspace(start, end, beam_count)) / warp - 1)
