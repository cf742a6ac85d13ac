"""A data set's pairs with pseudo-labels as their flow, split into training and held-out pairs."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from mink_core.datasets import DatasetConfig
from mink_core.datasets.dataset import LazySequence
from mink_core.datasets.recording import RecordingsConfig
from mink_core.io.timing import SequenceError
from mink_core.scan import Scan, ScanPair
from mink_core.sparse.engines import Engine
from mink_flow.model.network import FlowNetwork
from mink_flow.training.config import PseudoLabelConfig
from mink_flow.training.teacher.scan_labels import ScanLabels, label_scans

_CLIP_SCAN_COUNT = 50
_HELD_OUT_BLOCK_SIZE, _MAX_HELD_OUT_FRACTION = 4, 0.2
"""Consecutive scans are held out together, since each is nearly a copy of its neighbors."""

_logger = logging.getLogger(__name__)


class HeldOutPair(ScanPair):
    """A pair that is validated against pseudo-labels, and not against ground truth."""


class PseudoLabeledPairs(NamedTuple):
    training: Sequence[ScanPair]
    held_out: Sequence[ScanPair]
    """Each is a `HeldOutPair`. None of their scans is the source of a training pair."""


@dataclass(frozen=True, eq=False)
class _Clip:
    name: str
    scans: Sequence[Scan]
    labels: list[ScanLabels | None]


def label_dataset(
    dataset: DatasetConfig, config: PseudoLabelConfig, network: FlowNetwork, engine: Engine
) -> PseudoLabeledPairs:
    """Run the teacher on `dataset`. A pair's source has the teacher's clusters as its `instances`, from 1."""
    network.to(engine.device).eval()
    sequences = list(_list_clips(dataset, config.max_scans))
    _logger.info(f"Computing pseudo-labels for {sum(len(scans) for _, scans in sequences)} scans")
    clips = [
        _Clip(name, scans, list(label_scans(network, engine, scans, name, checks=len(scans) > 2)))
        for name, scans in sequences
    ]
    sources = [(clip, index) for clip in clips for index, labels in enumerate(clip.labels) if labels]
    if skipped_count := sum(len(clip.labels) for clip in clips) - len(sources):
        _logger.warning(f"{skipped_count} scans do not overlap the next one and get no pseudo-labels.")
    held_out = [sources[index] for index in _select_held_out(len(sources), config.held_out_pairs)]
    excluded = set(held_out)
    training = [
        (clip, index, step)
        for clip, index in sources
        for step in getattr(dataset, "steps", (1,))
        if index + step < len(clip.scans) and all(clip.labels[index : index + step]) and (clip, index) not in excluded
    ]
    if not training:
        raise SequenceError(
            f"pseudo_labels needs consecutive scans that overlap, but the {dataset.kind} data set has none."
        )
    return PseudoLabeledPairs(
        LazySequence(partial(_load_pair, ScanPair), training),
        LazySequence(partial(_load_pair, HeldOutPair), [(*source, 1) for source in held_out]),
    )


def _list_clips(dataset: DatasetConfig, max_scans: int) -> Iterator[tuple[str, Sequence[Scan]]]:
    """Yield named runs of consecutive scans. In a data set without recordings, each pair is one."""
    if not isinstance(dataset, RecordingsConfig):
        pairs = dataset.open().pairs
        for index in _select_evenly(len(pairs), max_scans // 2):
            yield f"pair {index}", LazySequence(partial(_load_pair_side, pairs, index), range(2))
        return
    recordings = dataset.open_recordings()
    total_count = sum(len(recording.times) for recording in recordings)
    clip_size = total_count if total_count <= max_scans else min(_CLIP_SCAN_COUNT, max_scans)
    clips = [
        (recording, range(start, stop))
        for recording in recordings
        for start in range(0, len(recording.times), clip_size)
        if (stop := min(start + clip_size, len(recording.times))) - start > 1
    ]
    for index in _select_evenly(len(clips), len(clips) if total_count <= max_scans else max_scans // clip_size):
        recording, indices = clips[index]
        recording.load_pair(*indices[:2])  # Raises if the scans are not a sequence.
        yield recording.name, LazySequence(recording.load_scan, indices)


def _select_evenly(count: int, max_count: int) -> list[int]:
    selected_count = min(count, max_count)
    return [int((rank + 0.5) * count / selected_count) for rank in range(selected_count)]


def _select_held_out(count: int, max_count: int) -> list[int]:
    """Return the indices of evenly spaced blocks."""
    held_out_count = min(max_count, math.ceil(_MAX_HELD_OUT_FRACTION * count), max(count - 1, 0))
    block_size = max(1, min(_HELD_OUT_BLOCK_SIZE, held_out_count))
    blocks = _select_evenly(count // block_size, held_out_count // block_size)
    return [block * block_size + offset for block in blocks for offset in range(block_size)]


def _load_pair_side(pairs: Sequence[ScanPair], index: int, side: int) -> Scan:
    pair = pairs[index]
    return replace(pair.target if side else pair.source, time=side * pair.dt)


def _load_pair(pair_class: type[ScanPair], key: tuple[_Clip, int, int]) -> ScanPair:
    clip, index, step = key
    source, target = clip.scans[index], clip.scans[index + step]
    chained_labels = [labels for labels in clip.labels[index : index + step] if labels]
    ego_motion, labels = np.eye(4), chained_labels[0]
    for next_labels in chained_labels:
        ego_motion = next_labels.next_from_scan @ ego_motion
    dt, instances = sum(next_labels.dt for next_labels in chained_labels), np.zeros(len(source.points), np.int32)
    instances[labels.point_indices] = labels.cluster_ids + 1
    flow = labels.compute_flow(np.ascontiguousarray(source.points[:, :3], np.float32), ego_motion, dt)
    source, target = replace(source, instances=instances), replace(target, instances=None)
    return pair_class(source, target, dt, ego_motion, flow, f"{clip.name}/{index}_{index + step}")
