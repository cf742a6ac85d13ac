"""One pair's object motions on the host, and the result that they give each input point."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from mink_core.geometry.batched import transform_by_id
from mink_core.geometry.transforms import invert_transform, transform_point
from mink_core.kernels import Array, element_kernel, float32
from mink_core.ops.boxes import fit_boxes
from mink_core.preprocessing.pipeline import PreprocessedScan
from mink_flow.config import DYNAMIC_SPEED_M_S
from mink_flow.model.object_motion import ClusterMotions
from mink_flow.result import CONFIDENCE_RADIUS_M, NO_OBJECT, FlowResult, RigidObject
from mink_seg.labels.label_map import IGNORED, LabelMap


@dataclass(frozen=True)
class ObjectMotions:
    """K objects with P patches, in the target's canonical frame. The fields follow `ClusterMotions`."""

    ego_motion: np.ndarray
    motions: np.ndarray
    dynamic_logits: np.ndarray
    errors: np.ndarray
    voxel_object_indices: np.ndarray
    patch_centers: np.ndarray
    patch_object_indices: np.ndarray
    ids: np.ndarray
    """(K,): track ids; empty outside a stream."""

    @classmethod
    def from_clusters(cls, clusters: ClusterMotions, ego_motion: np.ndarray) -> Self:
        """A background cluster's motion corrects `ego_motion` (4, 4), and is taken out of the objects' motions."""
        motions, logits, errors, is_object, is_background, voxel_ids, centers, patch_ids = (
            values.numpy() for values in clusters
        )
        count, motions = int(is_object.sum()), motions.astype(np.float64)
        if is_background.any():
            ego_motion, motions = motions[count] @ ego_motion, motions[:count] @ invert_transform(motions[count])
        patch_count = np.count_nonzero((patch_ids >= 0) & (patch_ids < count))
        logits, errors = logits[:count].astype(np.float64), errors[:count].astype(np.float64)
        ids = np.empty(0, np.int64)
        return cls(
            ego_motion, motions[:count], logits, errors, voxel_ids, centers[:patch_count], patch_ids[:patch_count], ids
        )

    @property
    def decided_motions(self) -> np.ndarray:
        """(K, 4, 4): the identity for a static object."""
        return np.where(self.dynamic_logits[:, None, None] > 0, self.motions, np.eye(4))

    def warp_patch_centers(self) -> np.ndarray:
        arrays = self.decided_motions, self.patch_object_indices, self.patch_centers
        return transform_by_id(*map(torch.from_numpy, arrays)).numpy()


def build_flow_result(
    objects: ObjectMotions, scan: PreprocessedScan, point_to_voxel: np.ndarray, voxel_foreground: np.ndarray,
    ego_motion: np.ndarray, canonical_from_target: np.ndarray, dt: float,
) -> FlowResult:  # fmt: skip
    """Give each row of the source `scan` its object's motion. `ego_motion` is between the input frames."""
    # A cluster that is neither dynamic nor foreground was only a candidate.
    count, voxels = len(objects.motions), np.flatnonzero(objects.voxel_object_indices != NO_OBJECT)
    clusters, is_moving = objects.voxel_object_indices[voxels], objects.dynamic_logits > 0
    sizes = np.bincount(clusters, minlength=count)
    is_foreground = np.bincount(clusters, voxel_foreground[voxels], count) > 0.5 * sizes
    kept = np.flatnonzero((sizes > 0) & (is_foreground | is_moving))
    cluster_to_object = np.full(count + 1, NO_OBJECT)
    cluster_to_object[kept] = np.arange(len(kept))

    own_motions = invert_transform(canonical_from_target) @ objects.motions[kept] @ canonical_from_target
    transforms = np.where(is_moving[kept, None, None], own_motions @ ego_motion, ego_motion)
    point_count, sensor = len(scan.input_points), scan.sensor_origin
    flow, foreground = np.empty((point_count, 3), np.float32), np.empty(point_count, np.float32)
    point_objects = np.empty(point_count, np.int64)
    _fill_points(
        point_count, scan.input_points, scan.inverse_indices, point_to_voxel, voxel_foreground,
        cluster_to_object.take(objects.voxel_object_indices),
        np.concatenate([ego_motion[None], transforms]) - np.eye(4),
        flow=flow, foreground=foreground, object_indices=point_objects,
    )  # fmt: skip

    members = np.flatnonzero(point_objects != NO_OBJECT)
    member_objects = point_objects.take(members)
    centers, extents, yaws = fit_boxes(scan.input_points.take(members, axis=0) - sensor, member_objects)
    centers += sensor
    displacements = invert_transform(ego_motion) @ transforms - np.eye(4)
    velocities = (
        (np.einsum("nij,nj->ni", displacements[:, :3, :3], centers) + displacements[:, :3, 3])
        * is_moving[kept, None]
        / dt
    )
    is_dynamic = np.linalg.norm(velocities, axis=1) >= DYNAMIC_SPEED_M_S
    ids = objects.ids[kept] if len(objects.ids) else np.arange(len(kept))
    confidences = 1 / (1 + (objects.errors[kept] / CONFIDENCE_RADIUS_M) ** 2)
    scalars = yaws, np.bincount(member_objects, minlength=len(kept)), confidences, is_dynamic
    rigid_objects = map(
        RigidObject, ids.tolist(), transforms, velocities, centers, extents, *(values.tolist() for values in scalars)
    )
    dynamic = np.zeros(point_count, bool)
    point_objects[members], dynamic[members] = ids[member_objects], is_dynamic[member_objects]
    return FlowResult(flow, ego_motion, foreground, point_objects, dynamic, list(rigid_objects), dt, sensor)


def attach_semantic_labels(
    result: FlowResult, classes: LabelMap, scan: PreprocessedScan, point_to_voxel: np.ndarray, voxel_classes: np.ndarray
) -> FlowResult:
    """Return `result` with the labels of the (V,) class indices `voxel_classes`, unless `classes` is binary.

    An object gets the most frequent foreground class of its points or, if they have none, the most frequent class.
    """
    if classes.is_binary:
        return result
    point_classes = scan.scatter_to_input_points(
        np.append(voxel_classes, IGNORED).take(point_to_voxel[: len(scan.points)]), IGNORED
    )
    member_indices = np.flatnonzero(result.object_id != NO_OBJECT)
    object_ids, object_indices = np.unique(result.object_id[member_indices], return_inverse=True)
    names = classes.names
    votes = np.bincount(
        object_indices * len(names) + point_classes[member_indices], minlength=len(object_ids) * len(names)
    ).reshape(-1, len(names))
    foreground_votes = votes * classes.foreground_flags
    votes = np.where(foreground_votes.any(1, keepdims=True), foreground_votes, votes)
    class_by_id = dict(zip(object_ids.tolist(), votes.argmax(1).tolist(), strict=True))
    objects = [item._replace(class_name=names[class_by_id[item.id]]) for item in result.objects]
    return replace(result, labels=classes.map_classes_to_ids(point_classes), objects=objects)


@element_kernel(8192)
def _fill_points(
    index: int, points: Array, inverse_indices: Array, point_to_voxel: Array, voxel_foreground: Array,
    voxel_objects: Array, displacements: Array, flow: Array, foreground: Array, object_indices: Array,
) -> None:  # fmt: skip
    """`displacements` (1 + K, 4, 4) are the ego-motion and each object's transform, minus the identity."""
    foreground[index], object_indices[index] = 0.0, NO_OBJECT
    if inverse_indices[index] >= 0 and point_to_voxel[inverse_indices[index]] >= 0:
        voxel = point_to_voxel[inverse_indices[index]]
        foreground[index], object_indices[index] = voxel_foreground[voxel], voxel_objects[voxel]
    x, y, z = transform_point(displacements, object_indices[index] + 1, points, index)
    if not abs(float32(x + y + z)) < np.inf:
        x = y = z = np.nan
    flow[index, 0], flow[index, 1], flow[index, 2] = x, y, z
