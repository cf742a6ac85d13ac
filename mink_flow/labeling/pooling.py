"""The networks' probabilities, pooled in voxels over the aligned scans around one scan."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch

from mink_core.geometry.transforms import invert_transform, transform_points
from mink_core.ops.voxels import Voxels, voxelize_points
from mink_flow.labeling.observation import Observation

WINDOW_RADIUS_S = 1.25
_MIN_TIME_STEP_S = 0.15
"""Scans that are closer in time have nearly the same viewpoint, and so the same errors."""
_PERSISTENCE_S = 0.7
"""A pedestrian leaves a voxel within this time."""
_VOXEL_SIZE_M = 0.2


class ScanVotes:
    """One scan, reduced on first use to one vote in each of its V voxels."""

    def __init__(self, observation: Observation) -> None:
        self.observation = observation

    @cached_property
    def rows(self) -> np.ndarray:
        """(V, 5 + C): the means of the position, the height, the foreground and the class probabilities."""
        scan = self.observation
        groups = _voxelize(scan.points).groups
        values = np.hstack(
            [scan.points, np.c_[scan.heights, scan.foreground], scan.class_probabilities], dtype=np.float32
        )
        return (groups.sum(torch.from_numpy(values)) / groups.sizes[:, None]).numpy()


class PooledVoxels(NamedTuple):
    """The V voxels of a window, in the level frame of its central scan. The values are means over the votes."""

    point_to_voxel: np.ndarray
    """(M,) for the points of the central scan."""
    centroids: np.ndarray
    heights: np.ndarray
    foreground: np.ndarray
    class_probabilities: np.ndarray
    """(V, C)."""
    vote_counts: np.ndarray
    is_persistent: np.ndarray
    """(V,): occupied at least `_PERSISTENCE_S` before the central scan, and also as long after it."""


def iterate_windows(observations: Iterable[Observation]) -> Iterator[tuple[Observation, list[ScanVotes]]]:
    """Yield each observation with the votes of its segment's scans within WINDOW_RADIUS_S, its own included."""
    for _, segment in groupby(observations, lambda observation: observation.segment_index):
        window: deque[ScanVotes] = deque()
        pending: deque[Observation] = deque()
        for observation in segment:
            while pending and observation.time - pending[0].time > WINDOW_RADIUS_S:
                yield _pop_window(pending, window)
            window.append(ScanVotes(observation))
            pending.append(observation)
        while pending:
            yield _pop_window(pending, window)


def pool_votes(observation: Observation, window: Sequence[ScanVotes]) -> PooledVoxels:
    """Pool the votes of `window` in the level frame of `observation`."""
    level_from_world = invert_transform(observation.world_from_level)
    scans = _select_scans(window, observation.time)
    centroids = [
        transform_points(level_from_world @ scan.observation.world_from_level, scan.rows[:, :3]) for scan in scans
    ]
    offsets_s = np.repeat([scan.observation.time - observation.time for scan in scans], list(map(len, centroids)))
    flags = np.column_stack([np.ones(len(offsets_s)), offsets_s <= -_PERSISTENCE_S, offsets_s >= _PERSISTENCE_S])
    votes = np.hstack([flags, np.concatenate([scan.rows[:, 3:] for scan in scans])], dtype=np.float32)
    # The points of the central scan are appended without a vote, to find their voxels.
    voxels = _voxelize(np.concatenate([*centroids, observation.points]))
    sums = voxels.groups.sum(torch.from_numpy(np.pad(votes, ((0, len(observation.points)), (0, 0))))).numpy()
    vote_counts, earlier_counts, later_counts = sums[:, :3].T
    means = sums[:, 3:] / np.maximum(vote_counts, 1)[:, None]
    return PooledVoxels(
        voxels.groups.group_ids.numpy()[len(votes) :],
        voxels.centroids.numpy(),
        means[:, 0],
        means[:, 1],
        means[:, 2:],
        vote_counts,
        (earlier_counts > 0) & (later_counts > 0),
    )


def _voxelize(points: np.ndarray) -> Voxels:
    tensor = torch.from_numpy(np.ascontiguousarray(points, np.float32))
    return voxelize_points(tensor, torch.zeros(len(tensor), dtype=torch.int64), _VOXEL_SIZE_M)


def _pop_window(pending: deque[Observation], window: deque[ScanVotes]) -> tuple[Observation, list[ScanVotes]]:
    observation = pending.popleft()
    while observation.time - window[0].observation.time > WINDOW_RADIUS_S:
        window.popleft()
    return observation, list(window)


def _select_scans(window: Sequence[ScanVotes], time: float) -> list[ScanVotes]:
    """Return the scan at `time`, and further ones that are `_MIN_TIME_STEP_S` or more from each other."""
    selected: list[ScanVotes] = []
    for scan in sorted(window, key=lambda scan: abs(scan.observation.time - time)):
        if all(abs(scan.observation.time - other.observation.time) >= _MIN_TIME_STEP_S for other in selected):
            selected.append(scan)
    return selected
