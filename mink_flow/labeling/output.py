"""The output directory of `mink-flow label`, which a `folder` data set reads."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from mink_core.datasets.partial_labels import PartialLabel
from mink_core.errors import InputError
from mink_core.io.export.points import write_labels
from mink_core.io.locking import LOCK_FILE, lock_directory
from mink_core.io.series import ScanSeries
from mink_flow.labeling.drive import LabeledScan
from mink_flow.labeling.scan_labels import NO_INSTANCE

SCAN_DIRECTORY, LABEL_DIRECTORY, TIMES_FILE = "scans", "labels", "times.txt"
_STAGING_DIRECTORY = ".mink-label.partial"
_MAX_INSTANCE_ID = 0xFFFF


@dataclass
class LabelStatistics:
    scan_count: int = 0
    point_counts: Counter[int] = field(default_factory=Counter)
    """By label ID, as are the instances."""
    instances: defaultdict[int, set[int]] = field(default_factory=lambda: defaultdict(set))


@contextmanager
def stage_output(output_directory: Path) -> Iterator[Path]:
    """Yield a directory whose entries move to `output_directory` if the block raises nothing.

    Raises InputError unless `output_directory` is new or empty, so that no file is ever replaced.
    """
    _require_empty_directory(output_directory)
    with lock_directory(output_directory):
        _require_empty_directory(output_directory)  # Another run may have finished in between.
        staging_directory = output_directory / _STAGING_DIRECTORY
        shutil.rmtree(staging_directory, ignore_errors=True)  # Only a killed run leaves it behind.
        staging_directory.mkdir()
        try:
            yield staging_directory
            _require_empty_directory(output_directory)
            for path in list(staging_directory.iterdir()):
                path.rename(output_directory / path.name)
        finally:
            shutil.rmtree(staging_directory)


def write_dataset(scans: Iterable[LabeledScan], series: ScanSeries, directory: Path) -> LabelStatistics:
    """Write the scans, their labels and their times. Instances are renumbered from 1 in order of appearance."""
    statistics, times = LabelStatistics(), []
    instance_ids = {NO_INSTANCE: 0}
    (directory / SCAN_DIRECTORY).mkdir()
    for scan_index, points, point_indices, (class_ids, instances) in scans:
        name, intensity = series.names[scan_index], series[scan_index].intensity
        intensity = np.zeros(len(points)) if intensity is None else intensity[point_indices]
        np.column_stack([points, intensity]).astype("<f4").tofile(directory / SCAN_DIRECTORY / f"{name}.bin")
        distinct_instances, first_indices, inverse = np.unique(instances, return_index=True, return_inverse=True)
        for instance, class_id in zip(distinct_instances.tolist(), class_ids[first_indices].tolist(), strict=True):
            if instance != NO_INSTANCE:
                instance_ids.setdefault(instance, (len(instance_ids) - 1) % _MAX_INSTANCE_ID + 1)
                statistics.instances[class_id].add(instance)
        point_instance_ids = np.array([instance_ids[instance] for instance in distinct_instances.tolist()])[inverse]
        write_labels(directory / LABEL_DIRECTORY / f"{name}.label", point_instance_ids << 16 | class_ids)
        statistics.point_counts.update(dict(zip(*np.unique(class_ids, return_counts=True), strict=True)))
        statistics.scan_count += 1
        times.append(series.times[scan_index])
    if not times:
        raise InputError(f"None of the {len(series)} scans was labeled: each selected scan lacks a flow estimate.")
    np.savetxt(directory / TIMES_FILE, times, "%.6f")
    return statistics


def format_statistics(statistics: LabelStatistics, class_names: dict[int, str]) -> str:
    """Return a table of the points and instances of each label. `class_names` are by SemanticKITTI ID."""
    names = class_names | {label.value: f"any {label.name.lower().replace('_', ' ')}" for label in PartialLabel}
    lines = [f"{'Label':<28}{'Points':>12}{'Instances':>11}"]
    for label_id, point_count in sorted(statistics.point_counts.items()):
        title = f"{label_id} {names.get(label_id, '') if label_id else 'unlabeled'}"
        lines.append(f"{title:<28}{point_count:>12,}{len(statistics.instances.get(label_id, ())) or '':>11}".rstrip())
    return "\n".join(lines)


def _require_empty_directory(directory: Path) -> None:
    if not directory.exists():
        return
    if not directory.is_dir():
        raise InputError(f"--out must name a directory, but {directory} is a file.")
    if names := {path.name for path in directory.iterdir()} - {LOCK_FILE, _STAGING_DIRECTORY}:
        raise InputError(f"--out {directory} is not empty: it contains {min(names)}. Choose a new directory.")
