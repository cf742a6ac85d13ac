"""Tracked boxes, which override the model's labels."""

from pathlib import Path

import numpy as np

from mink_core.datasets.box_recording import BOX_CLASSES, BoxRecording
from mink_core.datasets.cuboids import Cuboid
from mink_core.datasets.partial_labels import PartialLabel
from mink_core.datasets.tracked_boxes import TrackedBoxesConfig
from mink_core.errors import InputError
from mink_core.io.series import ScanSeries
from mink_flow.labeling.background import UNLABELED
from mink_flow.labeling.observation import MIN_OBSTACLE_HEIGHT_M
from mink_flow.labeling.scan_labels import NO_INSTANCE, ScanLabels
from mink_flow.labeling.track_labels import PERSON_ID, classify_vehicle

_BICYCLIST_ID = 31
_LABEL_BY_CATEGORY = {"pedestrian": PERSON_ID, "cyclist": _BICYCLIST_ID, "other": PartialLabel.FOREGROUND}
_MIN_STRUCTURE_HEIGHT_M = 0.5
_MIN_OVERLAP_FRACTION = 0.5


class BoxAnnotations:
    def __init__(self, sequence_directory: Path, series: ScanSeries) -> None:
        """Open one sequence in the `tracked_boxes` layout, which must hold each scan of `series` under its name."""
        recordings = TrackedBoxesConfig(root=sequence_directory).open_recordings()
        if len(recordings) != 1:
            raise InputError(f"--boxes must name one sequence, but {sequence_directory} has {len(recordings)}.")
        assert isinstance(recordings[0], BoxRecording)
        self._recording = recordings[0]
        index_by_path = {path.resolve(): index for index, path in enumerate(self._recording.scan_paths)}
        paths = [path.resolve() for path in series.files or ()]
        if not paths or not index_by_path.keys() >= set(paths):
            raise InputError(
                f"--boxes {sequence_directory} annotates only the scans in {sequence_directory / 'scans'}."
            )
        self._recording_indices = [index_by_path[path] for path in paths]

    def override_labels(
        self, labels: ScanLabels, scan_index: int, point_indices: np.ndarray, heights: np.ndarray
    ) -> ScanLabels:
        """Combine the model's `labels` of the input rows `point_indices` (M,) with the scan's boxes.

        A box's instance is its negated track id. `heights` (M,) are in meters above the ground.
        """
        recording_index = self._recording_indices[scan_index]
        scan = self._recording.read_scan(recording_index).select(point_indices)
        class_ids, instances = labels.class_ids.copy(), labels.instances.copy()

        # A confident object without a box is more likely unannotated than background, so it is left unlabeled.
        is_background, is_object = scan.foreground == 0, labels.instances != NO_INSTANCE
        is_new = is_background & (class_ids == UNLABELED)
        class_ids[is_new] = np.where(
            heights[is_new] > _MIN_STRUCTURE_HEIGHT_M, PartialLabel.STRUCTURE, PartialLabel.BACKGROUND
        )
        for cuboid in self._recording.get_cuboids(recording_index):
            interior = cuboid.find_interior_points(scan.points)
            is_member = np.zeros(len(class_ids), bool)
            is_member[interior] = (heights[interior] > MIN_OBSTACLE_HEIGHT_M) | is_object[interior]
            is_member |= scan.instances == cuboid.track_id
            for instance in np.unique(labels.instances[is_member & is_object]):
                if is_member[is_instance := labels.instances == instance].mean() >= _MIN_OVERLAP_FRACTION:
                    is_member |= is_instance & (instances == instance)
            class_ids[is_member], instances[is_member] = _classify_box(cuboid), -cuboid.track_id
        is_conflict = is_background & is_object
        class_ids[is_conflict], instances[is_conflict] = UNLABELED, NO_INSTANCE
        return ScanLabels(class_ids, instances)


def _classify_box(cuboid: Cuboid) -> int:
    category = BOX_CLASSES[cuboid.class_id]
    length, _, height = cuboid.size
    return classify_vehicle(length, height) if category == "vehicle" else _LABEL_BY_CATEGORY[category]
