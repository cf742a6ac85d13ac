"""The top LiDAR of nuScenes, in the sensor frame, with lidarseg labels if they are present."""

import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any, Literal

import numpy as np

from mink_core.datasets.labels import Numbering, validate_file_sizes
from mink_core.datasets.recording import Recording, RecordingsConfig
from mink_core.datasets.selection import Names, select_names
from mink_core.errors import InputError
from mink_core.io.poses import make_poses_from_quaternions
from mink_core.io.scans import NUSCENES_WIDTH, read_scan, translate_read_errors
from mink_core.scan import Scan, ScanPair

Record = dict[str, Any]

_IGNORED_PREFIXES = ("noise", "vehicle.ego")
_FOREGROUND_PREFIXES = ("animal", "human.", "vehicle.", "movable_object.pushable_pullable")


@dataclass(frozen=True, eq=False)
class NuScenesScene(Recording):
    root: Path
    files: list[tuple[str, str | None]]
    """The point file and the label file of each scan, relative to `root`."""
    numbering: Numbering

    def read_scan(self, scan_index: int) -> Scan:
        scan_file, label_file = self.files[scan_index]
        scan = read_scan(self.root / scan_file)
        if label_file is None:
            return scan
        with translate_read_errors(path := self.root / label_file):
            scan = self.numbering.attach_labels(scan, np.fromfile(path, np.uint8), path)
        self.numbering.validate_ids(scan.labels, path)
        return scan

    def compute_flow(self, pair: ScanPair, source_index: int, target_index: int) -> np.ndarray | None:
        return self.numbering.compute_static_flow(pair)


class NuScenesConfig(RecordingsConfig):
    kind: Literal["nuscenes"] = "nuscenes"
    version: str | None = None
    """The table directory, such as v1.0-trainval. Required if `root` contains several."""
    scenes: Names = None
    sweeps: bool = False
    """Whether to add the unlabeled 20 Hz sweeps between the 2 Hz keyframes."""

    def open_recordings(self) -> list[Recording]:
        table_directory = self._find_table_directory()
        with translate_read_errors(table_directory):  # Reports a token that is referenced but not defined.
            scans = self._group_scans_by_scene(table_directory)
            # The scans are published in ten archives, and a download may include only some of them.
            available_names = [name for name in sorted(scans) if (self.root / scans[name][0]["filename"]).exists()]
            if not available_names:
                raise InputError(
                    f"{self.root} contains the tables of {table_directory.name}, but none of its LIDAR_TOP scans."
                )
            selected_scenes = {
                name: scans[name] for name in select_names(available_names, self.scenes, self.root, "scene")
            }
            return self._open_scenes(selected_scenes, table_directory)

    def _find_table_directory(self) -> Path:
        available_names = sorted(path.parent.name for path in self.root.glob("*/sample_data.json"))
        if not available_names:
            raise InputError(
                f"{self.root} is not the root of nuScenes: it contains no table directory, such as v1.0-mini."
            )
        versions = select_names(available_names, [self.version] if self.version else None, self.root, "version")
        if len(versions) > 1:
            raise InputError(f"{self.root} contains {', '.join(versions)}; choose one with `version`.")
        return self.root / versions[0]

    def _group_scans_by_scene(self, table_directory: Path) -> dict[str, list[Record]]:
        def is_selected_scan(record: Record) -> bool:
            return "/LIDAR_TOP/" in record["filename"] and (self.sweeps or record["is_key_frame"])

        scenes, samples = _read_table(table_directory, "scene"), _read_table(table_directory, "sample")
        scans = defaultdict(list)
        for record in sorted(
            _read_table(table_directory, "sample_data", is_selected_scan).values(), key=itemgetter("timestamp")
        ):
            scans[scenes[samples[record["sample_token"]]["scene_token"]]["name"]].append(record)
        return scans

    def _open_scenes(self, scenes: dict[str, list[Record]], table_directory: Path) -> list[Recording]:
        pose_tokens = {record["ego_pose_token"] for records in scenes.values() for record in records}
        ego_poses = _read_table(table_directory, "ego_pose", lambda record: record["token"] in pose_tokens)
        calibrations = _read_table(table_directory, "calibrated_sensor")
        label_files, numbering = _read_lidarseg(table_directory, self.labelled)
        recordings: list[Recording] = []
        for name, records in scenes.items():
            files = [(record["filename"], label_files.get(record["token"])) for record in records]
            for scan_file, label_file in files:
                validate_file_sizes(
                    self.root / scan_file, NUSCENES_WIDTH, self.root / label_file if label_file else None, 1
                )
            world_from_ego = _parse_poses([ego_poses[record["ego_pose_token"]] for record in records])
            poses = world_from_ego @ _parse_poses(
                [calibrations[record["calibrated_sensor_token"]] for record in records]
            )
            times = np.array([record["timestamp"] - records[0]["timestamp"] for record in records]) * 1e-6
            recordings.append(NuScenesScene(name, np.arange(len(files)), times, poses, self.root, files, numbering))
        return recordings


def _read_table(table_directory: Path, name: str, predicate: Callable[[Record], bool] = bool) -> dict[str, Record]:
    """Return the records that satisfy `predicate`, by token. Filtering during parsing limits memory use."""
    with translate_read_errors(path := table_directory / f"{name}.json"):
        records = json.loads(path.read_text(), object_hook=lambda record: record if predicate(record) else None)
        return {record["token"]: record for record in records if record}


def _read_lidarseg(table_directory: Path, use_labels: bool) -> tuple[dict[str, str], Numbering]:
    if not (use_labels and (table_directory / "lidarseg.json").exists()):
        return {}, Numbering(foreground=())
    categories = _read_table(table_directory, "category").values()
    if any("index" not in category for category in categories):
        raise InputError(
            f"{table_directory / 'category.json'} has no class indices; take it from the lidarseg download."
        )

    def find_class_ids(prefixes: tuple[str, ...]) -> list[int]:
        return [category["index"] for category in categories if category["name"].startswith(prefixes)]

    files = {
        record["sample_data_token"]: record["filename"] for record in _read_table(table_directory, "lidarseg").values()
    }
    return files, Numbering(
        foreground=find_class_ids(_FOREGROUND_PREFIXES),
        ignored=find_class_ids(_IGNORED_PREFIXES),
        ground=find_class_ids(("flat.",)),
        name="nuScenes-lidarseg",
        valid_ids=[category["index"] for category in categories],
    )


def _parse_poses(records: list[Record]) -> np.ndarray:
    return make_poses_from_quaternions(
        [record["rotation"] for record in records], [record["translation"] for record in records]
    )
