"""Ray casting against a moving scene. Each ray is transformed into each object's frame at the time of its column."""

from typing import NamedTuple

import numpy as np

from mink_core.jit import jit_cached
from mink_core.simulation.embree import Intersections
from mink_core.simulation.lidar.ray_generation import SweepRays
from mink_core.simulation.lidar.ray_marching import march_rays
from mink_core.simulation.meshes.builder import Material
from mink_core.simulation.scene.objects import PorousVolume
from mink_core.simulation.scene.state import EGO_INDEX, Scene

TERRAIN_INDEX = -1
"""In `RayHits.object_indices`: the ray hit no object."""
_CULLING_MARGIN_M = 15
"""Objects whose origin is more than this far beyond the maximum range are not intersected."""
_DISTANCE_BOUND_FACTOR = 0.99
"""Keeps the distance to a box a lower bound of the entry range, since interpolated poses are not exactly rigid."""
_POROUS_INCIDENCE_COSINE = 0.5


class RayHits(NamedTuple):
    """The nearest hit of each of R rays."""

    ranges: np.ndarray
    """(R,) float32 in meters; max_range_m for a miss."""
    object_indices: np.ndarray
    """(R,) int32 indices into `Scene.objects`, or TERRAIN_INDEX."""
    surface_ids: np.ndarray
    """(R,) int32: a `Material` on an object, a `Label` on the terrain."""
    incidence_cosines: np.ndarray
    """(R,) float32 absolute cosine of the angle between the ray and the surface normal."""

    def select(self, indices: np.ndarray) -> "RayHits":
        """Return a copy with only the hits at indices (N,)."""
        return RayHits(*(values.take(indices) for values in self))


def cast_rays(
    scene: Scene,
    world_from_object: np.ndarray,
    time: float,
    rays: SweepRays,
    max_beam_offset_rad: float,
    max_range_m: float,
    include_ego_vehicle: bool,
    seed: int,
) -> RayHits:
    """Intersect world-frame rays with the terrain and the O objects of a scene.

    world_from_object (O, 3, 4, 4) holds the poses at the start, middle and end of the sweep. time, in seconds, selects
    the animation frame. max_beam_offset_rad bounds the angle between a ray and its column's plane, for culling.
    seed determines the returns from porous volumes.
    """
    ray_count = len(rays.directions)
    hits = RayHits(
        ranges=np.full(ray_count, max_range_m, np.float32),
        object_indices=np.full(ray_count, TERRAIN_INDEX, np.int32),
        surface_ids=np.zeros(ray_count, np.int32),
        incidence_cosines=np.ones(ray_count, np.float32),
    )
    terrain = scene.terrain
    intersections = terrain.intersector.intersect_rays(rays.origins.repeat(rays.beam_counts, axis=0), rays.directions)
    _update_nearest_hits(
        hits, np.arange(ray_count), rays.directions, intersections, terrain.triangle_labels, np.ones(3), TERRAIN_INDEX
    )

    # The shape frame is the object frame before scaling, so a distance along a transformed ray stays in meters.
    shape_from_world = np.linalg.inv(world_from_object)[:, :, :3] / scene.scales[:, None, :, None]
    positions = world_from_object[:, :, :3, 3]
    displacements = np.linalg.norm(positions[:, 2] - positions[:, 0], axis=1)
    distances = np.linalg.norm(positions[:, 1] - rays.origins.mean(0), axis=1)
    column_starts = np.r_[0, rays.beam_counts.cumsum()]
    columns = np.ascontiguousarray(np.hstack([rays.origins, rays.column_axes.reshape(-1, 6)]).T)
    # The compiled functions write into these buffers: returning new arrays costs more than the work on most objects.
    column_buffer, ray_buffer = np.empty(len(rays.origins), np.int64), np.empty(ray_count, np.int64)
    origin_buffer, direction_buffer = np.empty((2, ray_count, 3), np.float32)
    interval_buffer = np.empty((ray_count, 2), np.float32)
    visible_mask = distances <= max_range_m + _CULLING_MARGIN_M
    visible_mask[EGO_INDEX] = include_ego_vehicle
    # In front-to-back order, _clip_rays_to_box rejects the rays that a nearer object has already stopped.
    order = np.argsort(distances)
    for index in order[visible_mask[order]].tolist():
        shape, scale = scene.objects[index].get_shape(time), scene.scales[index]
        column_count = _find_candidate_columns(
            columns,
            max_beam_offset_rad,
            world_from_object[index, 1],
            shape.bounds,
            scale,
            displacements[index],
            column_buffer,
        )
        if not column_count:
            continue
        count = _clip_rays_to_box(
            column_buffer[:column_count],
            column_starts,
            rays.time_fractions,
            rays.origins,
            rays.directions,
            hits.ranges,
            shape_from_world[index],
            shape.bounds,
            scale,
            ray_buffer,
            origin_buffer,
            direction_buffer,
            interval_buffer,
        )
        if not count:
            continue
        ray_indices, origins, directions = ray_buffer[:count], origin_buffer[:count], direction_buffer[:count]
        if isinstance(shape, PorousVolume):
            ranges = march_rays(
                origins, directions, interval_buffer[:count], scale, shape.density, shape.roundness, index, seed
            )
            nearer_mask = ranges < hits.ranges[ray_indices]
            hit_indices = ray_indices[nearer_mask]
            hits.ranges[hit_indices] = ranges[nearer_mask]
            hits.object_indices[hit_indices] = index
            hits.surface_ids[hit_indices] = Material.MATTE
            hits.incidence_cosines[hit_indices] = _POROUS_INCIDENCE_COSINE
        else:
            intersections = shape.intersector.intersect_rays(origins, directions)
            _update_nearest_hits(hits, ray_indices, directions, intersections, shape.triangle_materials, scale, index)
    return hits


@jit_cached(fastmath=True)
def _find_candidate_columns(
    columns: np.ndarray,
    max_beam_offset_rad: float,
    world_from_object: np.ndarray,
    bounds: np.ndarray,
    scale: np.ndarray,
    displacement_m: float,
    column_indices: np.ndarray,
) -> int:
    """Write the column_indices whose half-plane may intersect an object's bounding box, and return their count.

    columns (9, C) stacks the origin, the direction at zero elevation and the plane normal, in the world frame.
    bounds (2, 3) is in the shape frame. displacement_m is the distance that the object moves during the sweep.
    """
    center, half_axes = world_from_object[:3, 3].copy(), np.empty((3, 3))
    for axis in range(3):
        for component in range(3):
            scaled_axis = world_from_object[component, axis] * scale[axis]
            center[component] += scaled_axis * (bounds[0, axis] + bounds[1, axis]) / 2
            half_axes[axis, component] = scaled_axis * (bounds[1, axis] - bounds[0, axis]) / 2
    radius = np.sqrt((half_axes * half_axes).sum()) + displacement_m
    candidate_mask = np.empty(columns.shape[1], np.bool_)
    for index in range(len(candidate_mask)):
        x, y, z = center[0] - columns[0, index], center[1] - columns[1, index], center[2] - columns[2, index]
        normal_x, normal_y, normal_z = columns[6, index], columns[7, index], columns[8, index]
        forward_distance = x * columns[3, index] + y * columns[4, index] + z * columns[5, index]
        plane_distance = x * normal_x + y * normal_y + z * normal_z
        max_plane_distance = displacement_m + max_beam_offset_rad * (abs(forward_distance) + radius)
        for axis in range(3):
            max_plane_distance += abs(
                half_axes[axis, 0] * normal_x + half_axes[axis, 1] * normal_y + half_axes[axis, 2] * normal_z
            )
        candidate_mask[index] = (forward_distance > -radius) & (abs(plane_distance) < max_plane_distance)
    count = 0
    for index in range(len(candidate_mask)):
        if candidate_mask[index]:
            column_indices[count] = index
            count += 1
    return count


@jit_cached(error_model="numpy")
def _clip_rays_to_box(
    column_indices: np.ndarray,
    column_starts: np.ndarray,
    time_fractions: np.ndarray,
    world_origins: np.ndarray,
    world_directions: np.ndarray,
    max_ranges: np.ndarray,
    shape_from_world: np.ndarray,
    bounds: np.ndarray,
    scale: np.ndarray,
    ray_indices: np.ndarray,
    origins: np.ndarray,
    directions: np.ndarray,
    range_intervals: np.ndarray,
) -> int:
    """Run the slab test of the rays in column_indices against the box bounds (2, 3), up to max_ranges (R,).

    column_starts (C + 1,) holds each column's first ray index. shape_from_world (3, 3, 4) is given at the start,
    middle and end of the sweep. Returns the number of rays that enter the box. For these, writes ray_indices (R,),
    origins and directions (R, 3) in the shape frame, and range_intervals (R, 2): entry and exit range in meters.
    """
    transform, origin, count = np.empty((3, 4)), np.empty(3), 0
    for column_index in column_indices:
        for axis in range(3):
            for k in range(4):
                sweep_delta = shape_from_world[2, axis, k] - shape_from_world[0, axis, k]
                transform[axis, k] = shape_from_world[1, axis, k] + time_fractions[column_index] * sweep_delta
            origin[axis] = transform[axis, 3] + _dot_rows(transform, axis, world_origins, column_index)
        squared_distance = 0.0
        for axis in range(3):
            squared_distance += (
                max(bounds[0, axis] - origin[axis], origin[axis] - bounds[1, axis], 0) * scale[axis]
            ) ** 2
        min_entry_range = _DISTANCE_BOUND_FACTOR * np.sqrt(squared_distance)
        for ray_index in range(column_starts[column_index], column_starts[column_index + 1]):
            if max_ranges[ray_index] < min_entry_range:
                continue
            entry_range, exit_range = 0.0, max_ranges[ray_index]
            for axis in range(2, -1, -1):
                direction = _dot_rows(transform, axis, world_directions, ray_index)
                inverse_direction = 1 / direction
                lower_range = (bounds[0, axis] - origin[axis]) * inverse_direction
                upper_range = (bounds[1, axis] - origin[axis]) * inverse_direction
                entry_range = max(entry_range, min(lower_range, upper_range))
                exit_range = min(exit_range, max(lower_range, upper_range))
                if entry_range >= exit_range:
                    break
                origins[count, axis], directions[count, axis] = origin[axis], direction
            else:
                ray_indices[count] = ray_index
                range_intervals[count, 0], range_intervals[count, 1] = entry_range, exit_range
                count += 1
    return count


@jit_cached(error_model="numpy")
def _update_nearest_hits(
    hits: RayHits,
    ray_indices: np.ndarray,
    directions: np.ndarray,
    intersections: Intersections,
    triangle_surface_ids: np.ndarray,
    scale: np.ndarray,
    object_index: int,
) -> None:
    """Overwrite `hits` at ray_indices (N,) where one of the N intersections is nearer than the stored range.

    directions (N, 3) and the intersections are in the shape frame, which scale (3,) maps to meters.
    """
    ranges, object_indices, surface_ids, incidence_cosines = hits
    distances, triangle_indices, normals = intersections
    for index, ray_index in enumerate(ray_indices):
        if distances[index] < ranges[ray_index]:
            x, y, z = normals[index, 0] / scale[0], normals[index, 1] / scale[1], normals[index, 2] / scale[2]
            normal_length = np.sqrt(x * x + y * y + z * z)
            ranges[ray_index] = distances[index]
            object_indices[ray_index] = object_index
            surface_ids[ray_index] = triangle_surface_ids[triangle_indices[index]]
            incidence_cosines[ray_index] = abs(_dot_rows(normals, index, directions, index)) / normal_length


@jit_cached(inline="always")
def _dot_rows(left: np.ndarray, i: int, right: np.ndarray, j: int) -> float:
    """Return the dot product of left[i, :3] and right[j, :3] without creating array views."""
    return left[i, 0] * right[j, 0] + left[i, 1] * right[j, 1] + left[i, 2] * right[j, 2]
