"""A complete scene: per-object attribute arrays, and the object poses at any time."""

import numpy as np

from mink_core.simulation.labels import DYNAMIC_LABEL_IDS
from mink_core.simulation.scene.motion import MotionPath, compute_trajectories
from mink_core.simulation.scene.objects import SceneObject
from mink_core.simulation.scene.terrain import Terrain

EGO_INDEX = 0
"""The ego vehicle is the first object of a scene."""
_CONTACT_OFFSET_FRACTION = 0.33
"""Distance from an object's origin to its terrain contact points, as a fraction of its length and width."""
_MAX_SLOPE = 0.4
"""Limits the tilt of an object that has a contact point outside the terrain mesh."""


class Scene:
    """The terrain and O objects with their paths. Every public array has one row per object."""

    def __init__(self, terrain: Terrain, curvature: float, objects: list[SceneObject], paths: list[MotionPath]) -> None:
        self.terrain, self.objects, self.paths = terrain, objects, paths
        self.dynamic_mask = np.array([path.speed > 0 for path in paths])
        self.foreground_mask = np.array([scene_object.label.is_foreground for scene_object in objects])
        self.labels = np.array([scene_object.label for scene_object in objects], np.int32)
        self.labels[self.dynamic_mask] = [
            DYNAMIC_LABEL_IDS.get(label, label) for label in self.labels[self.dynamic_mask]
        ]
        self.scales = np.array([scene_object.scale for scene_object in objects])
        self.paint_drop_probabilities = np.array(
            [scene_object.paint_drop_probability for scene_object in objects], np.float32
        )
        self._curvature = curvature
        self._path_parameters = np.array(paths, float)
        self._z_offsets = np.array([scene_object.z_offset_m for scene_object in objects])
        self._follows_slope_mask = np.array([scene_object.follows_slope for scene_object in objects])
        footprints = np.array([(scene_object.length, scene_object.width) for scene_object in objects])
        self._contact_distances = footprints * _CONTACT_OFFSET_FRACTION
        self._initial_poses = self._compute_poses_on_terrain(np.arange(len(objects)), np.zeros(1))

    def compute_poses(self, times: np.ndarray) -> np.ndarray:
        """Return world_from_object (O, T, 4, 4) at times (T,) in seconds."""
        poses = self._initial_poses.repeat(len(times), axis=1)
        poses[self.dynamic_mask] = self._compute_poses_on_terrain(np.flatnonzero(self.dynamic_mask), times)
        return poses

    def _compute_poses_on_terrain(self, object_indices: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return world_from_object (N, T, 4, 4), with z, roll and pitch from four contact points on the terrain."""
        trajectories = compute_trajectories(self._path_parameters[object_indices], self._curvature, times)
        cos, sin = np.cos(trajectories[..., 2]), np.sin(trajectories[..., 2])
        bev_axes = np.stack([np.stack([cos, sin], -1), np.stack([-sin, cos], -1)], -2)  # (N, T, forward/left, xy)
        contact_distances = self._contact_distances[object_indices, None]
        follows_slope = self._follows_slope_mask[object_indices, None, None]
        contact_offsets = bev_axes * (contact_distances * follows_slope)[..., None]
        contact_points = trajectories[..., None, :2] + np.stack([contact_offsets, -contact_offsets])
        front_left_heights, rear_right_heights = self.terrain.query_heights(contact_points)
        slopes = np.clip((front_left_heights - rear_right_heights) / (2 * contact_distances), -_MAX_SLOPE, _MAX_SLOPE)
        forward, left = np.moveaxis(np.concatenate([bev_axes, slopes[..., None]], -1), -2, 0)
        up = np.cross(forward, left)
        axes = np.stack([forward, np.cross(up, forward), up], -1)
        poses = np.zeros((len(object_indices), len(times), 4, 4))
        poses[..., :3, :3] = axes / np.linalg.norm(axes, axis=-2, keepdims=True)
        poses[..., :2, 3] = trajectories[..., :2]
        poses[..., 2, 3] = (front_left_heights + rear_right_heights).mean(-1) / 2 + self._z_offsets[
            object_indices, None
        ]
        poses[..., 3, 3] = 1
        return poses
