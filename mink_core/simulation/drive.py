"""A simulated drive: a sensor rig that moves through a scene, its scans, and the ground-truth flow between them."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from mink_core.errors import InputError
from mink_core.geometry.transforms import compute_rigid_flow, invert_transform, make_transform
from mink_core.scan import UNKNOWN, Scan, ScanPair, convert_rings_to_pixels
from mink_core.simulation.config import SimulatorConfig
from mink_core.simulation.hard_scenes import apply_hard_scenes
from mink_core.simulation.labels import Label
from mink_core.simulation.lidar.multiple_returns import BEAM_HALF_DIVERGENCE_RAD, add_multiple_returns
from mink_core.simulation.lidar.noise import add_range_noise, sample_ray_drop_mask
from mink_core.simulation.lidar.ray_casting import TERRAIN_INDEX, RayHits, cast_rays
from mink_core.simulation.lidar.ray_generation import SweepRays, generate_rays
from mink_core.simulation.lidar.rig import sample_rig
from mink_core.simulation.lidar.weather import add_airborne_returns, sample_weather
from mink_core.simulation.placement.scenes import sample_scene
from mink_core.simulation.sampling import resample_if_out_of_bounds, sample_choice, sample_sign
from mink_core.simulation.scene.state import EGO_INDEX

MAX_GROUND_HEIGHT_M = 0.3
"""Any point less than this far above the terrain is marked as ground."""
MIN_SUBTRACTED_POINT_COUNT = 200
"""Background subtraction leaves at least this many points, so that preprocessing accepts a scan of an empty road."""
_MAX_SWEEP_DURATION_S = 0.1
_MAX_SUSPENSION_AMPLITUDES = (0.003, 0.003, 0.012)
"""Roll and pitch in radians, heave in meters."""
_DEFAULT_CONFIG = SimulatorConfig()


def simulate_sequence(seed: int, length: int, config: SimulatorConfig = _DEFAULT_CONFIG) -> list[ScanPair]:
    """Simulate `length` consecutive pairs of one drive. The target of each pair is the source of the next.

    Raises InputError if seed < 0, if length < 1, or if embreex cannot be imported.
    """
    drive = SimulatedDrive(seed, length, config)
    scans = (drive.render_scan(scan_index) for scan_index in range(length + 1))
    return [drive.build_pair(source, target) for source, target in pairwise(scans)]


def simulate_pair(seed: int, config: SimulatorConfig = _DEFAULT_CONFIG) -> ScanPair:
    """Simulate two consecutive scans with their ground-truth ego-motion and flow."""
    return simulate_sequence(seed, 1, config)[0]


def simulate_scan(seed: int, config: SimulatorConfig = _DEFAULT_CONFIG) -> Scan:
    """Return `simulate_pair(seed, config).source` without rendering the target scan."""
    return SimulatedDrive(seed, 1, config).render_scan(0)


class SimulatedDrive:
    """The rig, scene and timing that a seed determines, for a drive of `length` scan periods."""

    def __init__(self, seed: int, length: int, config: SimulatorConfig) -> None:
        if seed < 0:
            raise InputError(f"seed must be at least 0, but is {seed}.")
        if length < 1:
            raise InputError(f"length must be at least 1, but is {length}.")
        # Each part has its own generator, so that the scene does not depend on config.sensor or config.weather.
        rng, rig_rng, hard_scene_rng, weather_rng, return_rng = np.random.default_rng(seed).spawn(5)
        config = apply_hard_scenes(hard_scene_rng, config)
        self.seed, self.config = seed, config
        self.rig = sample_rig(rig_rng, config)
        rate_hz = sample_choice(rng, {10.0: 60, 5.0: 20, 20.0: 7, 2.0: 4, rng.uniform(2, 20): 9})
        self.dt = 1 / resample_if_out_of_bounds(rng, rate_hz, config.rate_hz)
        self.sweep_duration_s = min(self.dt, _MAX_SWEEP_DURATION_S) * config.sweep_timing
        clear_range_m = float(np.float32(rng.uniform(*config.max_range)))
        self.is_deskewed = rng.random() < config.compensated_share
        self.scene = sample_scene(rng, config, length * self.dt, clear_range_m, self.rig.ego_roof_height_m)
        self.weather = sample_weather(weather_rng, config)
        self.max_range_m = float(np.float32(clear_range_m * self.weather.range_factor))
        self.rig = replace(self.rig, detection_range_m=self.rig.detection_range_m * self.weather.range_factor)
        self.returns_per_beam = int(return_rng.integers(*config.returns_per_beam, endpoint=True))
        ego_speed = self.scene.paths[EGO_INDEX].speed
        self._suspension_amplitudes = rng.uniform(0, _MAX_SUSPENSION_AMPLITUDES) * min(ego_speed / 8, 1)
        self._suspension_angular_frequencies = rng.uniform(4, 11, 3)
        self._suspension_phases = rng.uniform(0, 2 * np.pi, 3)

    def compute_poses(self, times: np.ndarray) -> np.ndarray:
        """Return world_from_object (O, T, 4, 4) at times (T,) in seconds, including the ego suspension motion."""
        world_from_object = self.scene.compute_poses(times)
        phases = times[:, None] * self._suspension_angular_frequencies + self._suspension_phases
        roll_pitch_heave = self._suspension_amplitudes * np.sin(phases)
        rotations = Rotation.from_euler("xy", roll_pitch_heave[:, :2]).as_matrix()
        world_from_object[EGO_INDEX] = world_from_object[EGO_INDEX] @ [
            make_transform(rotation, (0, 0, heave))
            for rotation, heave in zip(rotations, roll_pitch_heave[:, 2], strict=True)
        ]
        return world_from_object

    def render_scan(self, scan_index: int) -> Scan:
        """Render the labeled scan whose sweep is centered on the time scan_index * dt."""
        rig, scene, time = self.rig, self.scene, scan_index * self.dt
        sweep_rng, *measurement_rngs = np.random.default_rng([self.seed, scan_index + 1]).spawn(5)
        world_from_object = self.compute_poses(time + self.sweep_duration_s * np.array([-0.5, 0, 0.5]))
        world_from_vehicle = world_from_object[EGO_INDEX]
        world_from_scan = world_from_vehicle[1] @ rig.vehicle_from_scan
        column_phases = sweep_rng.random(len(rig.units))
        rays, hits = self._cast_sweep(sweep_rng, world_from_object, time, column_phases)
        drop_rng, noise_rng, weather_rng, return_rng = measurement_rngs

        return_mask = self._sample_return_mask(drop_rng, hits)
        measured_hits = add_range_noise(noise_rng, rig, rays, hits) if self.config.range_noise else hits
        if self.weather.airborne_fraction:
            measured_hits, return_mask = add_airborne_returns(
                weather_rng, self.weather, scene, world_from_object[:, 1], rays, measured_hits, return_mask
            )
        ray_indices = np.flatnonzero(return_mask)
        returns = measured_hits.select(ray_indices)
        if self.returns_per_beam > 1:
            azimuth_steps = np.array([unit.azimuth_step for unit in rig.units])
            edge_phases = column_phases + sample_sign(return_rng) * BEAM_HALF_DIVERGENCE_RAD / azimuth_steps
            _, edge_hits = self._cast_sweep(return_rng, world_from_object, time, edge_phases)
            edge_mask = self._sample_return_mask(return_rng, edge_hits)
            noise_std_m = rig.range_noise_std_m * self.config.range_noise
            returns = add_multiple_returns(
                return_rng,
                returns,
                edge_hits.select(ray_indices),
                edge_mask[ray_indices],
                self.returns_per_beam,
                noise_std_m,
            )
            ray_indices = np.tile(ray_indices, self.returns_per_beam)

        # A sensor converts ranges to points with its nominal beam angles, and uses one pose unless it deskews.
        scan_from_vehicle = invert_transform(world_from_scan) @ world_from_vehicle
        if not self.is_deskewed:
            scan_from_vehicle = scan_from_vehicle[[1, 1, 1]]
        nominal_rays = generate_rays(rig.units, column_phases, scan_from_vehicle, with_calibration_errors=False)
        points = nominal_rays.compute_points(returns.ranges, ray_indices)
        column_times = (rays.time_fractions * self.sweep_duration_s).astype(np.float32)

        object_indices = returns.object_indices
        object_mask = object_indices != TERRAIN_INDEX
        foreground_mask = object_mask & scene.foreground_mask[object_indices]
        foreground = foreground_mask.astype(np.int8)
        foreground[object_indices == EGO_INDEX] = UNKNOWN
        scan = Scan(
            points=points,
            time=time,
            pose=world_from_scan,
            point_times=column_times[rays.column_indices[ray_indices]],
            labels=np.where(object_mask, scene.labels[object_indices], returns.surface_ids),
            instances=object_indices * foreground_mask,
            foreground=foreground,
            ground=self._compute_ground_mask(rays, returns, ray_indices),
            pixels=convert_rings_to_pixels(ray_indices % rays.beam_counts[0]) if len(rig.units) == 1 else None,
        )
        return scan.select(_sample_road_user_mask(sweep_rng, foreground)) if self.config.subtract_background else scan

    def build_pair(self, source: Scan, target: Scan) -> ScanPair:
        """Compute the ground-truth ego-motion and flow (N, 3) between two consecutive scans of this drive."""
        assert source.pose is not None
        assert target.pose is not None
        assert source.instances is not None
        target_from_world = invert_transform(target.pose)
        ego_motion = target_from_world @ source.pose
        flow = compute_rigid_flow(ego_motion, source.points)
        world_from_object = self.compute_poses(np.array([source.time, target.time]))
        # Background points have the instance id 0, which is also EGO_INDEX.
        dynamic_indices = np.flatnonzero(self.scene.dynamic_mask[source.instances] & (source.instances != EGO_INDEX))
        instance_ids = source.instances[dynamic_indices]
        for instance_id in np.unique(instance_ids):
            point_indices = dynamic_indices[instance_ids == instance_id]
            source_pose, target_pose = world_from_object[instance_id]
            target_from_source = target_from_world @ target_pose @ invert_transform(source_pose) @ source.pose
            flow[point_indices] = compute_rigid_flow(target_from_source, source.points[point_indices])
        flow[source.foreground == UNKNOWN] = 0
        return ScanPair(source, target, self.dt, ego_motion, flow, f"simulated_{self.seed}_{source.time:.2f}")

    def _cast_sweep(
        self, rng: Generator, world_from_object: np.ndarray, time: float, column_phases: np.ndarray
    ) -> tuple[SweepRays, RayHits]:
        """Return the world-frame rays of one sweep and their noise-free hits. See `cast_rays` for the arguments."""
        units = self.rig.units
        rays = generate_rays(units, column_phases, world_from_object[EGO_INDEX], self.config.range_noise)
        hits = cast_rays(
            self.scene,
            world_from_object,
            time,
            rays,
            max_beam_offset_rad=max(abs(unit.azimuth_step) for unit in units),
            max_range_m=self.max_range_m,
            include_ego_vehicle=self.rig.ego_roof_height_m is not None,
            seed=int(rng.integers(2**31)),
        )
        return rays, hits

    def _sample_return_mask(self, rng: Generator, hits: RayHits) -> np.ndarray:
        """Return the (R,) mask of the rays that hit a surface and are not dropped."""
        return_mask = hits.ranges < self.max_range_m
        if self.config.missing_returns:
            return_mask &= ~sample_ray_drop_mask(rng, self.rig, hits, self.scene.paint_drop_probabilities)
        return return_mask

    def _compute_ground_mask(self, rays: SweepRays, returns: RayHits, ray_indices: np.ndarray) -> np.ndarray:
        """Return the (N,) mask of the returns that are on the terrain or below MAX_GROUND_HEIGHT_M."""
        ground_mask = (returns.object_indices == TERRAIN_INDEX) & (returns.surface_ids != Label.OUTLIER)
        non_terrain_indices = np.flatnonzero(~ground_mask)
        world_points = rays.compute_points(returns.ranges[non_terrain_indices], ray_indices[non_terrain_indices])
        heights = world_points[:, 2] - self.scene.terrain.query_heights(world_points[:, :2])
        ground_mask[non_terrain_indices] = heights < MAX_GROUND_HEIGHT_M
        return ground_mask


def _sample_road_user_mask(rng: Generator, foreground: np.ndarray) -> np.ndarray:
    """Return the (N,) mask of the foreground points, plus random others up to MIN_SUBTRACTED_POINT_COUNT."""
    mask = foreground == 1
    mask[rng.permutation(np.flatnonzero(~mask))[: max(0, MIN_SUBTRACTED_POINT_COUNT - mask.sum())]] = True
    return mask
