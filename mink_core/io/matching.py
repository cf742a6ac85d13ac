"""Assignment of the rows of a timestamp or pose file to scans."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from mink_core.errors import InputError
from mink_core.io.listing import get_recording_directory, get_scan_stem, list_scan_files
from mink_core.io.poses import Trajectory, read_kitti_calibration

_FRAME_NUMBER_WIDTHS = (6, 10)
_MAX_EXTRAPOLATION_S = 0.15
_MAX_POSE_GAP_S = 1.0


def find_line_indices(line_count: int, files: Sequence[Path], use_frame_numbers: bool = True) -> np.ndarray | None:
    """Return (K,) each scan's line in a file with one line per scan of their directory, or per frame number."""
    if len({path.parent for path in files}) > 1:
        return None
    indices = {path: index for index, path in enumerate(list_scan_files(files[0].parent))}
    if len(indices) == line_count and indices.keys() >= set(files):
        return np.array([indices[path] for path in files])
    stems = [get_scan_stem(path) for path in files]
    are_indices = all(
        stem.isdecimal() and len(stem) in _FRAME_NUMBER_WIDTHS and int(stem) < line_count for stem in stems
    )
    return np.array(stems, int) if use_frame_numbers and are_indices else None


def interpolate_poses(trajectory: Trajectory, times: np.ndarray) -> np.ndarray:
    """Return (K, 4, 4) poses at `times` (K,), with NaN outside the trajectory and in its gaps.

    The trajectory needs two or more timestamps.
    """
    poses, pose_times = trajectory
    assert pose_times is not None
    previous = (np.searchsorted(pose_times, times) - 1).clip(0, len(pose_times) - 2)
    elapsed, remaining = times - pose_times[previous], pose_times[previous + 1] - times
    fractions = (elapsed / (elapsed + remaining))[:, None]
    start, end = Rotation.from_matrix(poses[previous, :3, :3]), Rotation.from_matrix(poses[previous + 1, :3, :3])
    interpolated = poses[previous]
    interpolated[:, :3, :3] = (start * Rotation.from_rotvec((start.inv() * end).as_rotvec() * fractions)).as_matrix()
    interpolated[:, :3, 3] += (poses[previous + 1, :3, 3] - poses[previous, :3, 3]) * fractions

    is_between = (elapsed >= 0) & (remaining >= 0) & (elapsed + remaining <= _MAX_POSE_GAP_S)
    is_near = np.minimum(abs(elapsed), abs(remaining)) <= _MAX_EXTRAPOLATION_S
    interpolated[~(is_between | is_near)] = np.nan
    return interpolated


def compute_scan_poses(trajectory: Trajectory, scan_times: np.ndarray, label: Path | str) -> np.ndarray:
    """Call `interpolate_poses`, and raise InputError unless the trajectory `label` covers two scans."""
    pose_times = trajectory.times
    if pose_times is None or len(pose_times) < 2:
        raise InputError(f"{label} has fewer than 2 poses with timestamps, so they cannot be interpolated.")
    poses = interpolate_poses(trajectory, scan_times)
    if np.isfinite(poses).all((1, 2)).sum() < min(2, len(scan_times)):
        raise InputError(
            f"{label} has poses from {pose_times[0]:.2f} to {pose_times[-1]:.2f} s, "
            f"which do not cover the scans from {scan_times.min():.2f} to {scan_times.max():.2f} s."
        )
    return poses


def convert_camera_poses(poses: np.ndarray, pose_file: Path, scan_directory: Path) -> np.ndarray:
    """Convert `poses` (K, 4, 4) to the LiDAR frame with calib.txt if they move along z, as a camera's poses do."""
    distances = np.abs((np.linalg.inv(poses[:-1]) @ poses[1:])[:, :3, 3]).sum(0)
    candidates = [directory / "calib.txt" for directory in (get_recording_directory(scan_directory), pose_file.parent)]
    calibration_file = next(filter(Path.is_file, candidates), None)
    if distances[2] <= distances[:2].sum() or not (calibration_file or scan_directory.absolute().name == "velodyne"):
        return poses
    if calibration_file is None:
        raise InputError(f"{pose_file} contains camera poses, but there is no {candidates[0]} to convert them.")
    camera_from_lidar = read_kitti_calibration(calibration_file)
    return np.linalg.inv(camera_from_lidar) @ poses @ camera_from_lidar
