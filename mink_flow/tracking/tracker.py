"""What a stream carries from one pair to the next: each object's id, and a Kalman filter on its velocity."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from mink_core.ops.transfer import upload
from mink_flow.config import TrackingConfig
from mink_flow.objects import ObjectMotions
from mink_flow.tracking.association import Association, TrackPrior

_DYNAMIC_LOGIT_DECAY, _MAX_CARRIED_LOGIT = 0.5, 4.0
_MIN_PATCH_CAPACITY, _MIN_TRACK_CAPACITY = 8192, 256
_STATE_KEYS = ("places", "place_object", "ids", "velocities", "variances", "moving")
"""The names under which result files store the fields of `_Tracks`."""


class _Tracks(NamedTuple):
    """T tracks with K patches, in the canonical frame of the last scan."""

    patch_centers: np.ndarray = np.empty((0, 3), np.float32)
    patch_track_indices: np.ndarray = np.empty(0, np.int64)
    ids: np.ndarray = np.empty(0, np.int64)
    velocities: np.ndarray = np.empty((0, 3))
    velocity_variances: np.ndarray = np.empty(0)
    dynamic_logits: np.ndarray = np.empty(0)


class Tracker:
    """For each pair in turn, pass `upload_prior` to the motion estimate, then call `update`."""

    def __init__(self, config: TrackingConfig) -> None:
        self._config, self._tracks, self._next_id = config, _Tracks(), 0

    def reset_tracks(self) -> None:
        """Drop all tracks. Their ids are not used again."""
        self._tracks = _Tracks()

    def get_state(self) -> dict[str, np.ndarray]:
        return dict(zip(_STATE_KEYS, self._tracks, strict=True)) | {"next_id": np.array(self._next_id)}

    def restore_state(self, state: Mapping[str, np.ndarray]) -> None:
        self._tracks, self._next_id = _Tracks(*(state[key] for key in _STATE_KEYS)), int(state["next_id"])

    def upload_prior(self, device: torch.device) -> TrackPrior:
        """The sizes are powers of two, so that few distinct shapes occur."""
        tracks = self._tracks

        def pad(values: np.ndarray, min_capacity: int, fill_value: int = 0) -> torch.Tensor:
            padded = np.full(
                (max(min_capacity, 1 << len(values).bit_length()), *values.shape[1:]), fill_value, values.dtype
            )
            padded[: len(values)] = values
            return upload(padded, device)

        return TrackPrior(
            pad(tracks.patch_centers, _MIN_PATCH_CAPACITY),
            pad(tracks.patch_track_indices, _MIN_PATCH_CAPACITY, -1),
            pad(tracks.velocities.astype(np.float32), _MIN_TRACK_CAPACITY),
            pad(tracks.dynamic_logits > 0, _MIN_TRACK_CAPACITY),
        )

    def update(self, objects: ObjectMotions, association: Association, dt: float) -> ObjectMotions:
        """Fuse each object's motion with its track's prediction, and give it the track's id or a new one."""
        tracks, count = self._tracks, len(objects.motions)
        track_indices, overlaps, predicted, _ = (values[:count].numpy() for values in association)
        patch_objects, centers = objects.patch_object_indices, objects.patch_centers
        sums = np.stack([np.bincount(patch_objects, axis, count) for axis in centers.T], 1)
        centroids = sums / np.bincount(patch_objects, minlength=count)[:, None]
        measured = (
            np.einsum("nij,nj->ni", objects.motions[:, :3, :3], centroids) + objects.motions[:, :3, 3] - centroids
        )

        variances = objects.errors**2
        velocity_variances = (
            np.append(tracks.velocity_variances, np.nan)[track_indices] + (self._config.acceleration_std * dt) ** 2
        )
        total_variances, innovations = variances + velocity_variances * dt**2, np.nan_to_num(predicted - measured)
        is_consistent = np.square(innovations).sum(1) < self._config.innovation_gate**2 * total_variances
        gains = np.where(is_consistent, variances / total_variances, 0)
        motions = objects.motions.copy()
        motions[:, :3, 3] += gains[:, None] * innovations
        carried_logits = np.append(tracks.dynamic_logits, 0)[track_indices].clip(
            -_MAX_CARRIED_LOGIT, _MAX_CARRIED_LOGIT
        )
        objects = replace(
            objects,
            motions=motions,
            dynamic_logits=objects.dynamic_logits + is_consistent * _DYNAMIC_LOGIT_DECAY * carried_logits,
            errors=np.sqrt(variances * (1 - gains)),
            ids=self._assign_ids(track_indices, overlaps),
        )
        velocities = (measured + gains[:, None] * innovations) / dt
        self._tracks = _Tracks(
            objects.warp_patch_centers(),
            patch_objects,
            objects.ids,
            velocities,
            (objects.errors / dt) ** 2,
            objects.dynamic_logits,
        )
        return objects

    def _assign_ids(self, track_indices: np.ndarray, overlaps: np.ndarray) -> np.ndarray:
        """Of the objects that chose one track, the one with the largest overlap keeps its id."""
        order, track_to_object = np.argsort(overlaps, kind="stable"), np.full(len(self._tracks.ids) + 1, -1)
        track_to_object[track_indices[order]] = order
        is_new = (track_indices < 0) | (track_to_object[track_indices] != np.arange(len(order)))
        ids = np.where(is_new, self._next_id + np.cumsum(is_new) - 1, np.append(self._tracks.ids, -1)[track_indices])
        self._next_id += int(is_new.sum())
        return ids
