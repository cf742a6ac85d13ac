"""The five `.npz` data sets of Gojcic et al. (CVPR 2021), which later scene flow papers also use."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import PositiveInt

from mink_core.config.base import Settings
from mink_core.datasets.alignment import compute_alignment_error, sample_evenly
from mink_core.datasets.dataset import Dataset, UserPath, list_files, require_directory
from mink_core.datasets.labels import SEMANTICKITTI, compute_object_ids
from mink_core.datasets.pairs import get_optional_array, get_pair_name, open_pair_files
from mink_core.datasets.selection import DirectoryNames, select_names
from mink_core.errors import InputError
from mink_core.geometry.transforms import invert_transform, make_transform, transform_points
from mink_core.io.scans import build_scan_from_array, read_arrays
from mink_core.scan import Scan, ScanPair

MAX_GROUND_Z_M = -1.4
SCAN_PERIOD_S = 0.1
_EXCLUDED_KITTI_RANGES = (
    (0, 1), (4, 6), (82, 82), (87, 87), (99, 104), (133, 140), (151, 154), (156, 156), (165, 167), (170, 198),
)  # fmt: skip
EXCLUDED_KITTI_SCENES = frozenset(
    f"{scene:06d}" for first, last in _EXCLUDED_KITTI_RANGES for scene in range(first, last + 1)
)
"""The 58 of KITTI Scene Flow 2015's 200 training scenes that are not in the papers' test set of 142."""
_SCAN_FROM_LEFT_UP_FORWARD = make_transform([[0, 0, 1], [1, 0, 0], [0, 1, 0]], (0, 0, 0))
_SCAN_FROM_RIGHT_UP_BACK = make_transform([[0, 0, -1], [-1, 0, 0], [0, 1, 0]], (0, 0, 0))
_NEGATE_XY = np.diag([-1.0, -1.0, 1.0, 1.0])
_NUMBERING_WITHOUT_MOTION_STATE = replace(SEMANTICKITTI, static_foreground=())


class PreprocessedConfig(Settings):
    kind: Literal["preprocessed"] = "preprocessed"
    name: Literal["lidar_kitti", "stereo_kitti", "flying_things_3d", "semantic_kitti", "waymo_open"]
    root: UserPath
    folders: DirectoryNames = None
    """The split or sequence directories under `root` to use, such as train or 05."""
    first: PositiveInt | None = None
    """The maximum number of sequence directories to use."""

    def open(self) -> Dataset:
        paths = self._list_pair_files()
        return open_pair_files(paths, partial(self._read_pair, negate_pose_xy=self._requires_pose_negation(paths)))

    def _list_pair_files(self) -> list[Path]:
        directories = [self._find_directory(name) for name in self.folders or ["."]]
        paths = [path for directory in directories for path in list_files(directory, [".npz"], recursive=True)]
        if self.name in ("stereo_kitti", "lidar_kitti"):
            paths = [path for path in paths if path.stem not in EXCLUDED_KITTI_SCENES]
            if not paths:
                raise InputError(f"{self.root} contains none of the 142 scenes of {self.name}, such as 000002.npz.")
        sequence_directories = set(list(dict.fromkeys(path.parent for path in paths))[: self.first])
        return [path for path in dict.fromkeys(paths) if path.parent in sequence_directories]

    def _find_directory(self, relative_path: str) -> Path:
        directory = self.root / relative_path
        if directory.is_dir() or directory == self.root:
            return directory
        parent = require_directory(directory.parent)
        names = sorted(path.name for path in parent.iterdir() if path.is_dir())
        return parent / select_names(names, [directory.name], parent, "directory")[0]

    def _requires_pose_negation(self, paths: list[Path]) -> bool:
        """Return whether negating the x and y axes of the stored poses aligns the scans better.

        The published script negates x and y of the points only, whereas the download also negates them in the poses.
        If both errors are nearly equal, the sign in the first pose decides.
        """
        if "pose_s" not in (arrays := read_arrays(paths[0], "pc1", "pc2")):
            return False
        stored_error, negated_error = (self._sum_alignment_errors(paths, negate) for negate in (False, True))
        is_script_output = self.name == "semantic_kitti" and arrays["pose_s"][1, 1] > 0
        return negated_error < stored_error * (1.02 if is_script_output else 0.9)

    def _sum_alignment_errors(self, paths: list[Path], negate_pose_xy: bool) -> float:
        pairs = [self._read_pair(path, negate_pose_xy) for path in sample_evenly(paths)]
        return sum(compute_alignment_error(pair, pair.ego_motion) for pair in pairs if pair.ego_motion is not None)

    def _read_pair(self, path: Path, negate_pose_xy: bool) -> ScanPair:
        is_stereo = self.name in ("stereo_kitti", "flying_things_3d")
        has_flow = is_stereo or self.name == "lidar_kitti"
        arrays = read_arrays(path, "pc1", "pc2", *(["flow"] if has_flow else []))
        clouds = [build_scan_from_array(arrays[key], path).points.astype(np.float32) for key in ("pc1", "pc2")]
        has_negative_depth = self.name == "flying_things_3d" and np.nanmedian(clouds[0][:, 2]) < 0
        scan_from_file = _SCAN_FROM_RIGHT_UP_BACK if has_negative_depth else _SCAN_FROM_LEFT_UP_FORWARD
        source, target = (Scan(transform_points(scan_from_file, cloud)) for cloud in clouds)
        flow = get_optional_array(arrays, "flow", source.points.shape, np.float32, path)
        flow = None if flow is None else transform_points(scan_from_file, flow)
        pair = ScanPair(source, target, SCAN_PERIOD_S, flow=flow, name=get_pair_name(self.root, path))
        if is_stereo:
            return self._attach_stereo_masks(pair, arrays, path)

        source, target = _attach_labels(source, "s", arrays, path), _attach_labels(target, "t", arrays, path)
        pair = replace(pair, source=source, target=target, ego_motion=_compute_ego_motion(arrays, negate_pose_xy, path))
        # Only semantic_kitti has separate class IDs for static and dynamic objects.
        numbering = SEMANTICKITTI if self.name == "semantic_kitti" else _NUMBERING_WITHOUT_MOTION_STATE
        return pair if pair.flow is not None else replace(pair, flow=numbering.compute_static_flow(pair))

    def _attach_stereo_masks(self, pair: ScanPair, arrays: dict[str, np.ndarray], path: Path) -> ScanPair:
        """Add instances and a ground mask. Points correspond by index, and are ground only if low in both scans."""
        get_optional_array(arrays, "pc2", arrays["pc1"].shape, np.float32, path)
        max_z = np.maximum(pair.source.points[:, 2], pair.target.points[:, 2])
        ground = (max_z < MAX_GROUND_Z_M) & (self.name == "stereo_kitti")
        source, target = (
            replace(scan, ground=ground, instances=get_optional_array(arrays, key, ground.shape, np.int64, path))
            for scan, key in ((pair.source, "inst_pc1"), (pair.target, "inst_pc2"))
        )
        return replace(pair, source=source, target=target)


def _attach_labels(scan: Scan, key_suffix: str, arrays: dict[str, np.ndarray], path: Path) -> Scan:
    if f"sem_label_{key_suffix}" in arrays:
        scan = SEMANTICKITTI.attach_labels(scan, arrays[f"sem_label_{key_suffix}"], path)
        SEMANTICKITTI.validate_ids(scan.labels, path)
    instance_ids = get_optional_array(arrays, f"inst_label_{key_suffix}", (len(scan.points),), np.int64, path)
    if scan.labels is not None and instance_ids is not None:
        scan = replace(scan, instances=compute_object_ids(scan.labels, instance_ids))
    return replace(scan, ground=scan.points[:, 2] <= MAX_GROUND_Z_M)


def _compute_ego_motion(arrays: dict[str, np.ndarray], negate_pose_xy: bool, path: Path) -> np.ndarray | None:
    """Return the (4, 4) target_from_source transform with x forward, y left and z up, or None without poses."""
    source_pose = get_optional_array(arrays, "pose_s", (4, 4), np.float64, path)
    target_pose = get_optional_array(arrays, "pose_t", (4, 4), np.float64, path)
    if source_pose is None:
        return None
    # lidarKITTI stores the relative transform in pose_s, and has no pose_t.
    target_from_source = source_pose if target_pose is None else invert_transform(target_pose) @ source_pose
    scan_from_file = _SCAN_FROM_LEFT_UP_FORWARD @ _NEGATE_XY if negate_pose_xy else _SCAN_FROM_LEFT_UP_FORWARD
    return scan_from_file @ target_from_source @ invert_transform(scan_from_file)
