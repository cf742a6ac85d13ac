"""Incremental construction of a scene whose objects do not collide during the drive."""

from math import hypot

import numpy as np
from numpy.random import Generator

from mink_core.simulation.scene.collision import has_collision
from mink_core.simulation.scene.motion import MotionPath, compute_trajectories
from mink_core.simulation.scene.objects import PorousVolume, SceneObject
from mink_core.simulation.scene.state import Scene
from mink_core.simulation.scene.street import Street
from mink_core.simulation.scene.terrain import Terrain

_COLLISION_CHECK_INTERVAL_S = 0.1
_INITIAL_OBSTACLE_CAPACITY = 256


class SceneBuilder:
    """Samples the terrain of a street, and collects the objects on it for a drive of duration_s seconds."""

    def __init__(self, rng: Generator, street: Street, duration_s: float) -> None:
        self.street, self.duration_s = street, duration_s
        self._terrain = Terrain(rng, street)
        self._objects: list[SceneObject] = []
        self._paths: list[MotionPath] = []
        time_count = int(duration_s / _COLLISION_CHECK_INTERVAL_S) + 2
        margin_s = _COLLISION_CHECK_INTERVAL_S / 2
        self._check_times = np.linspace(-margin_s, duration_s + margin_s, time_count)
        self._obstacle_trajectories = np.empty((_INITIAL_OBSTACLE_CAPACITY, time_count, 3))
        self._obstacle_half_sizes = np.empty((_INITIAL_OBSTACLE_CAPACITY, 2))
        self._obstacle_count = 0

    def add_object(self, scene_object: SceneObject, path: MotionPath) -> None:
        """Add an object that takes no part in collision detection, such as a tree crown or a sign on its pole."""
        self._objects.append(scene_object)
        self._paths.append(path)

    def try_add_object(
        self, scene_object: SceneObject, path: MotionPath, footprint: tuple[float, float] | None = None
    ) -> bool:
        """Add an object unless it collides with an earlier one during the drive, and return whether it was added.

        footprint is the (length, width) in meters for collision detection; by default that of the object.
        """
        trajectory, half_size = self._compute_collision_geometry(scene_object, path, footprint)
        count = self._obstacle_count
        if has_collision(trajectory, half_size, self._obstacle_trajectories[:count], self._obstacle_half_sizes[:count]):
            return False
        self._append_obstacle(trajectory, half_size)
        self.add_object(scene_object, path)
        return True

    def add_obstacle(self, scene_object: SceneObject, path: MotionPath) -> None:
        """Add an object that may touch earlier ones, such as a wall at a corner. Later objects avoid it."""
        self._append_obstacle(*self._compute_collision_geometry(scene_object, path, None))
        self.add_object(scene_object, path)

    def list_static_objects(self) -> list[tuple[SceneObject, MotionPath]]:
        """Return the stationary objects that were added so far, with their poses."""
        return [(item, path) for item, path in zip(self._objects, self._paths, strict=True) if not path.speed]

    def remove_foliage(self, x: float, y: float, clearance_m: float) -> None:
        """Remove the porous volumes that extend to within clearance_m of the street-frame position (x, y)."""
        for index in reversed(range(len(self._objects))):
            scene_object, path = self._objects[index], self._paths[index]
            distance_m = hypot(path.x - x, path.y - y) - scene_object.length / 2
            if isinstance(scene_object.shape, PorousVolume) and distance_m < clearance_m:
                del self._objects[index], self._paths[index]

    def build_scene(self) -> Scene:
        return Scene(self._terrain, self.street.curvature, self._objects, self._paths)

    def _compute_collision_geometry(
        self, scene_object: SceneObject, path: MotionPath, footprint: tuple[float, float] | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the trajectory (T, 3) and half size (2,) that `has_collision` takes."""
        length, width = footprint or (scene_object.length, scene_object.width)
        trajectory = compute_trajectories(np.array([path], float), self.street.curvature, self._check_times)[0]
        return trajectory, np.array([length / 2, width / 2])

    def _append_obstacle(self, trajectory: np.ndarray, half_size: np.ndarray) -> None:
        count = self._obstacle_count
        if count == len(self._obstacle_trajectories):  # Double the capacity.
            self._obstacle_trajectories = np.tile(self._obstacle_trajectories, (2, 1, 1))
            self._obstacle_half_sizes = np.tile(self._obstacle_half_sizes, (2, 1))
        self._obstacle_trajectories[count], self._obstacle_half_sizes[count] = trajectory, half_size
        self._obstacle_count += 1
