"""What is computed once for each scan, whichever pairs it is part of."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from mink_core.ops.capacity import can_skip
from mink_core.ops.column_grid import ColumnGrid, build_column_grid
from mink_core.ops.segments import compute_frame_weights, gather_rows
from mink_core.ops.viewpoints import estimate_viewpoints
from mink_core.ops.visibility import VisibilityMap
from mink_core.ops.voxels import Voxels, voxelize_points
from mink_core.preprocessing.airborne import MAX_AIRBORNE_RANGE_M, find_airborne_voxels
from mink_core.preprocessing.voxel_scan import compute_voxel_heights
from mink_core.registration.cloud import RegistrationCloud
from mink_core.sparse.engines import Engine
from mink_flow.frames.canonical import PointBatch
from mink_flow.frames.components import Components, find_isolated_objects
from mink_seg.models.semantic import SemanticNetwork

_MAX_STATIC_FOREGROUND_FRACTION = 0.1
"""A vehicle-sized component with more foreground gives no landmarks."""


class SceneIndex(NamedTuple):
    """The search structures that depend on the deskewed voxel positions."""

    non_ground_grid: ColumnGrid
    rays: VisibilityMap


class FrameBatch(NamedTuple):
    """The V voxels of B scans, each in its canonical frame."""

    voxels: Voxels
    heights: Tensor
    """(V,): above the ground, in meters."""
    times: Tensor | None
    """(V,): seconds after the scan's time."""
    features: Tensor
    """(V, C): the backbone's."""
    logits: Tensor
    """(V, 2): background and foreground."""
    class_logits: Tensor
    """(V, classes): the semantic head's."""
    foreground: Tensor
    """(V,): probabilities, without a gradient."""
    non_ground_ids: Tensor
    """(V,): the frame of each voxel that can be part of an object, and -1 for the others."""
    beam_counts: Tensor
    """(V,): the number of beams that end in each voxel, however many returns the sensor reports for one."""
    components: Components
    cloud: RegistrationCloud
    scene_index: SceneIndex | None
    """None until the frames are deskewed, if they have `times`."""

    @property
    def points(self) -> Tensor:
        """(V, 3): the voxels' centroids."""
        return self.voxels.centroids

    @property
    def viewpoints(self) -> Tensor:
        """(B, 3): approximate sensor positions."""
        return self.cloud.rays.viewpoints

    @property
    def frame_count(self) -> int:
        return len(self.viewpoints)

    @property
    def scene(self) -> SceneIndex:
        assert self.scene_index is not None
        return self.scene_index

    def with_scene_index(self, points: Tensor) -> "FrameBatch":
        """Return the frames with their centroids at `points`. Features stay, so nothing is encoded twice."""
        rays = self.cloud.rays
        if points is not self.points:
            rays = VisibilityMap.from_points(points, self.cloud.surface.frame_ids, self.viewpoints)
        scene_index = SceneIndex(build_column_grid(points, self.non_ground_ids, self.frame_count), rays)
        return self._replace(voxels=self.voxels._replace(centroids=points), scene_index=scene_index)


def encode_frames(
    network: SemanticNetwork, engine: Engine, ground_clearance: float | None, batch: PointBatch,
    compute_logit_noise: Callable[[Voxels], Tensor] | None = None,
) -> FrameBatch:  # fmt: skip
    """Voxelize and segment `batch`, and index it for search. Only the network runs under the caller's autocast."""
    frame_count, voxel_size = len(batch.sensor_xy), network.config.voxel_size
    voxels, heights, viewpoints, is_doubtful = _voxelize_solid_points(batch, voxel_size)
    inputs = network.config.voxel_model.compute_input_features(batch.points, voxels.groups, voxels.centroids, heights)
    output = network.segment(engine.create_tensor_from_keys(voxels.groups.keys, inputs, frame_count))
    features, logits, class_logits = (_pad_rows(values.float(), len(heights)) for values in output)

    with torch.autocast(engine.device.type, enabled=False):
        margins = logits.detach()[:, 1] - logits.detach()[:, 0]
        foreground = (margins + compute_logit_noise(voxels) if compute_logit_noise else margins).sigmoid()
        if batch.foreground is not None:
            labels = voxels.groups.compute_nan_means(batch.foreground)
            foreground = torch.where(labels.isnan(), foreground, labels)
        # Where a sweep's two ends meet, the mean would be a time at which neither was measured.
        times = None if batch.point_times is None else voxels.groups.compute_maxima(batch.point_times)
        static_weights = (1 - foreground).masked_fill_(is_doubtful, 0)
        non_ground_ids = voxels.batch_ids.masked_fill(is_doubtful & (foreground <= 0.5), -1)
        if batch.foreground is None:
            foreground = foreground.masked_fill(find_isolated_objects(voxels, heights, foreground, frame_count), 1)
        if ground_clearance is not None:
            non_ground_ids = non_ground_ids.masked_fill((heights <= ground_clearance) & (foreground <= 0.5), -1)
        components = Components.from_voxels(voxels.centroids, non_ground_ids, heights)
        is_vehicle = components.find_partial_vehicles(foreground, _MAX_STATIC_FOREGROUND_FRACTION)
        static_weights = static_weights.masked_fill_(is_vehicle, 0)
        cloud = RegistrationCloud.from_points(voxels.centroids, voxels.batch_ids, viewpoints, heights, static_weights)
        beam_counts = _count_beams(voxels, viewpoints)
        frames = FrameBatch(
            voxels, heights, times, features, logits, class_logits, foreground, non_ground_ids, beam_counts,
            components, cloud, None,
        )  # fmt: skip
        return frames.with_scene_index(voxels.centroids) if times is None else frames


def _voxelize_solid_points(batch: PointBatch, voxel_size: float) -> tuple[Voxels, Tensor, Tensor, Tensor]:
    """Return the voxels, their heights (V,), the viewpoints (B, 3), and the mask (V,) of doubtful voxels.

    An airborne return is in no voxel. In a scan that has any, a near voxel with one return may be airborne too.
    """
    with torch.autocast(batch.points.device.type, enabled=False):
        voxels = voxelize_points(batch.points, batch.frame_ids, voxel_size)
        heights = compute_voxel_heights(voxels, len(batch.sensor_xy))
        viewpoints = estimate_viewpoints(voxels.centroids, voxels.batch_ids, heights, batch.sensor_xy)
        is_airborne = find_airborne_voxels(voxels, viewpoints)
    if can_skip(is_airborne):
        return voxels, heights, viewpoints, is_airborne
    frames = torch.arange(len(viewpoints), device=viewpoints.device)
    has_weather = ((voxels.batch_ids == frames[:, None]) & is_airborne).any(1)
    frame_ids = batch.frame_ids.masked_fill(gather_rows(is_airborne, voxels.groups.group_ids), -1)
    voxels = voxelize_points(batch.points, frame_ids, voxel_size)
    is_near = (voxels.centroids - gather_rows(viewpoints, voxels.batch_ids)).norm(dim=1) < MAX_AIRBORNE_RANGE_M
    is_doubtful = gather_rows(has_weather, voxels.batch_ids) & is_near & (voxels.groups.sizes == 1)
    return voxels, compute_voxel_heights(voxels, len(viewpoints)), viewpoints, is_doubtful


def _pad_rows(values: Tensor, row_count: int) -> Tensor:
    return values if len(values) == row_count else functional.pad(values, (0, 0, 0, row_count - len(values)))


def _count_beams(voxels: Voxels, viewpoints: Tensor) -> Tensor:
    """Divide each voxel's point count by the returns a beam, which the farthest voxels show, as one beam hits each."""
    frame_ids = voxels.batch_ids
    squared_ranges = (voxels.centroids - gather_rows(viewpoints, frame_ids)).square().sum(1)
    weights = compute_frame_weights(frame_ids, len(viewpoints), squared_ranges.square())
    return_counts = gather_rows((weights @ voxels.groups.sizes.float()).round().clamp_min(1), frame_ids, 1)
    return (voxels.groups.sizes / return_counts).round().long()
