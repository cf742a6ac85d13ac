"""The ground surface: one labeled height-field mesh with slopes, camber, curbs, roughness and embankments."""

import numpy as np
from numpy.random import Generator

from mink_core.simulation.embree import MeshIntersector
from mink_core.simulation.labels import Label
from mink_core.simulation.meshes.builder import triangulate_grid
from mink_core.simulation.sampling import sample_choice
from mink_core.simulation.scene.motion import convert_street_to_world
from mink_core.simulation.scene.street import Street

_CURB_GRID_OFFSETS_M = np.array([-0.03, 0.03])
"""A grid line on each side of a curb makes its face steep."""
_OFF_ROAD_GRID_OFFSETS_M = np.array([0, 0.7, 1.5, 2.5, 4, 6, 8, 11, 15, 20, 27, 36, 50, 70, 100, 140])
"""Grid lines beyond the sidewalk."""
_QUERY_OFFSET_M = 1.37e-4
"""Moves height queries off the grid lines, where a ray can pass between two triangles."""
_OFF_ROAD_RELIEF_SCALES = {"city": 0.25, "car_park": 0.4, "suburb": 0.7, "motorway": 1.6}


class Terrain:
    """A random terrain mesh for a street, in the world frame."""

    def __init__(self, rng: Generator, street: Street) -> None:
        x, y = np.meshgrid(*_compute_grid_lines(street), indexing="ij")
        heights = (_sample_floor_heights if street.is_enclosed else _sample_heights)(rng, street, x, y)
        vertices = np.stack([*convert_street_to_world(x, y, street.curvature), heights], axis=-1).reshape(-1, 3)
        self.intersector = MeshIntersector(vertices, triangulate_grid(np.arange(x.size).reshape(x.shape)))
        cell_x, cell_y = (x[1:, 1:] + x[:-1, :-1]) / 2, (y[1:, 1:] + y[:-1, :-1]) / 2
        self.triangle_labels = _sample_labels(rng, street, cell_x, cell_y).repeat(2)
        self._query_z, self._max_query_distance = heights.max() + 1, np.ptp(heights) + 1

    def query_heights(self, xy: np.ndarray) -> np.ndarray:
        """Return the terrain z (...,) at world-frame xy (..., 2), in meters; outside the mesh, its minimum z."""
        origins = np.empty((xy.size // 2, 3), np.float32)
        origins[:, :2], origins[:, 2] = xy.reshape(-1, 2) + _QUERY_OFFSET_M, self._query_z
        directions = np.zeros_like(origins)
        directions[:, 2] = -1
        distances = self.intersector.compute_distances(origins, directions)
        return (self._query_z - np.minimum(distances, self._max_query_distance)).reshape(xy.shape[:-1])


def _compute_grid_lines(street: Street) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted street-frame x and y coordinates of the mesh's grid lines."""
    x_lines = [np.arange(street.start_x - 10, street.end_x + 13, 3.0)]
    for side_street in street.side_streets:
        x_lines += [side_street.x + sign * side_street.curb_distance + _CURB_GRID_OFFSETS_M for sign in (-1, 1)]
    y_lines = [np.zeros(1)]
    for side, profile in street.profiles.items():
        curb_y = street.half_width + profile.curb_offset
        distances = [
            street.median_half_width + _CURB_GRID_OFFSETS_M,
            np.linspace(street.median_half_width + 1, street.half_width, 3),
            curb_y + _CURB_GRID_OFFSETS_M,
            np.minimum(curb_y + profile.sidewalk_width + _OFF_ROAD_GRID_OFFSETS_M, street.max_range_m + 15),
        ]
        y_lines.append(side * np.concatenate(distances))
    return np.unique(np.concatenate(x_lines)), np.unique(np.concatenate(y_lines))


def _compute_signed_distances(
    street: Street, x: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return three distances in meters, shaped like x and y, that are positive away from the road.

    They are measured from the nearest side-street curb, the nearest curb of any street, and the sidewalk's outer edge.
    """
    left, right = street.profiles[1], street.profiles[-1]
    side_street_distances = np.full_like(x, np.inf)
    for side_street in street.side_streets:
        side_street_distances = np.minimum(side_street_distances, np.abs(x - side_street.x) - side_street.curb_distance)
    main_street_distances = np.abs(y) - street.half_width - np.where(y > 0, left.curb_offset, right.curb_offset)
    curb_distances = np.minimum(side_street_distances, main_street_distances)
    sidewalk_distances = curb_distances - np.where(y > 0, left.sidewalk_width, right.sidewalk_width)
    return side_street_distances, curb_distances, sidewalk_distances


def _sample_heights(rng: Generator, street: Street, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Sample heights (X, Y) in meters at the street-frame grid vertices x, y (X, Y)."""
    side_street_distances, curb_distances, sidewalk_distances = _compute_signed_distances(street, x, y)

    # A tilted plane plus three plane waves.
    slope_scale = sample_choice(rng, {0.25: 5, 1.0: 4, 2.2: 1}) * (0.5 if street.is_motorway else 1)
    heights = slope_scale * (rng.normal(0, 0.022) * x + rng.normal(0, 0.012) * y)
    for wavelength_m, slope_std in ((250, 0.025 * slope_scale), (70, 0.01 * slope_scale), (18, 0.004)):
        wavenumber = 2 * np.pi / wavelength_m * rng.uniform(0.7, 1.4)
        azimuth, phase = rng.uniform(0, 2 * np.pi, 2)
        amplitude = rng.normal(0, slope_std) / wavenumber
        heights += amplitude * np.sin(wavenumber * (x * np.cos(azimuth) + y * np.sin(azimuth)) + phase)

    # Camber and curbs.
    heights -= rng.uniform(0, 0.028) * np.minimum(np.abs(y), street.half_width + 2)
    median_mask = (np.abs(y) < street.median_half_width) & (side_street_distances > 0)
    curb_height = rng.uniform(-0.05, 0.08) if street.is_motorway else rng.uniform(0.04, 0.2)
    heights += ((curb_distances > 0) | median_mask) * curb_height

    # Roughness beyond the sidewalk, then millimeter-scale roughness everywhere.
    relief_scale = _OFF_ROAD_RELIEF_SCALES[street.scene_name]
    off_road_distances = np.maximum(sidewalk_distances, 0)
    roughness_gains = np.minimum(off_road_distances / 2, 1 + off_road_distances / 30)
    heights += rng.normal(0, relief_scale * rng.uniform(0.03, 0.18), x.shape) * roughness_gains
    heights += rng.normal(0, rng.uniform(0, 0.003), x.shape) * (1 + 5 * (curb_distances > 0))

    for side in (-1, 1):
        embankment_height = rng.normal(0.3, 2) * relief_scale * (rng.random() < 0.6)
        embankment_width = abs(embankment_height) * rng.uniform(1.6, 5) + 1
        heights += (side * y > 0) * embankment_height * np.minimum(off_road_distances / embankment_width, 1)
    return heights


def _sample_floor_heights(rng: Generator, street: Street, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """As `_sample_heights`, for an enclosed scene. The heights do not depend on x, so they constrain no motion in x."""
    if street.scene_name == "indoor":
        return np.zeros_like(x)
    _, curb_distances, _ = _compute_signed_distances(street, x, y)
    camber, curb_height = rng.uniform((0, 0.05), (0.02, 0.25))
    return curb_height * (curb_distances > 0) - camber * np.minimum(np.abs(y), street.half_width)


def _sample_labels(rng: Generator, street: Street, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Sample int32 `Label` ids, shaped like x and y, at the street-frame cell centers x, y."""
    if street.scene_name == "indoor":
        return np.full(x.shape, Label.OTHER_GROUND, np.int32)
    side_street_distances, curb_distances, sidewalk_distances = _compute_signed_distances(street, x, y)
    if street.scene_name == "tunnel":
        return np.where(curb_distances > -0.01, Label.SIDEWALK, Label.ROAD).astype(np.int32)
    off_road_weights: dict[Label, float] = {Label.TERRAIN: 2}
    if street.scene_name == "city":
        off_road_weights |= {Label.SIDEWALK: 1, Label.OTHER_GROUND: 0.5}
    labels = np.full(x.shape, Label.ROAD, np.int32)
    for side, profile in street.profiles.items():
        width, side_mask = profile.parking_width, side * y > 0
        if not street.is_motorway and width > 1 and (width > 3 or rng.random() < 0.5):
            labels[(side * y > street.half_width) & (side_street_distances > 0)] = Label.PARKING
        labels[side_mask & (curb_distances > -0.01)] = Label.TERRAIN if street.is_motorway else Label.SIDEWALK
        labels[side_mask & (sidewalk_distances > 0)] = sample_choice(rng, off_road_weights)
    median_mask = (np.abs(y) < street.median_half_width) & (side_street_distances > 0)
    labels[median_mask] = sample_choice(rng, {Label.TERRAIN: 2, Label.OTHER_GROUND: 1})
    return labels
