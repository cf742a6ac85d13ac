"""Writing the derived files of an output directory from its per-pair results."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from mink_core.cli.manifest import Manifest
from mink_core.geometry.transforms import compute_rigid_flow, make_transform, make_yaw_transform, transform_points
from mink_core.io.export.mcap_file import ARROW, CUBE, Marker, McapWriter, open_mcap_writer
from mink_core.io.export.points import PLY_COMMENT, build_point_table, write_labels, write_ply
from mink_core.io.export.spreadsheet import open_csv_writer
from mink_core.io.poses import write_poses
from mink_flow.export.layout import KITTI_POSES_FILE, LABEL_FILE, MCAP_FILE, OBJECTS_FILE, PLY_FILE, TUM_POSES_FILE
from mink_flow.export.sequence_frames import MOVING, SequenceFrame
from mink_flow.result import FlowResult

_OBJECT_COLUMNS = "index scan time dt id dynamic x y z length width height yaw vx vy vz speed points confidence class"
_DYNAMIC_RGB, _STATIC_RGB = (0.9, 0.6, 0.0), (0.0, 0.45, 0.7)
_BOX_ALPHA = 0.4
_MIN_BOX_SIZE_M = 0.15
_ARROW_DURATION_S, _ARROW_WIDTH_M = 0.5, 0.25


@dataclass
class SequenceStatistics:
    """Totals over the pairs that have an estimate."""

    pair_count: int = 0
    predicted_pair_count: int = 0
    distance_m: float = 0.0
    duration_s: float = 0.0
    dynamic_object_ids: set[int] = field(default_factory=set)

    def add_result(self, result: FlowResult) -> None:
        self.pair_count += 1
        self.predicted_pair_count += result.ego_motion_predicted
        self.distance_m += result.ego_displacement_m
        self.duration_s += result.dt
        self.dynamic_object_ids |= {rigid_object.id for rigid_object in result.objects if rigid_object.dynamic}


def write_derived_files(
    frames: Iterable[SequenceFrame],
    manifest: Manifest,
    export_templates: Collection[str],
    open_output: Callable[[str], AbstractContextManager[Path]],
    has_class_column: bool = True,
) -> SequenceStatistics:
    """Write the labels, the object table, the trajectory and the files of `export_templates`.

    `open_output` maps a path in the output directory to a context that yields the path to write. Without
    `has_class_column`, the object table is that of release 0.2.0.
    """
    times = np.array([record.time for record in manifest.records])
    statistics, poses, first_sensor_position = SequenceStatistics(), {}, None
    with ExitStack() as stack:
        objects_path = stack.enter_context(open_output(OBJECTS_FILE))
        columns = _OBJECT_COLUMNS.split() if has_class_column else _OBJECT_COLUMNS.split()[:-1]
        write_row = stack.enter_context(open_csv_writer(objects_path, columns))
        mcap_writer = None
        if MCAP_FILE in export_templates:
            mcap_writer = stack.enter_context(open_mcap_writer(stack.enter_context(open_output(MCAP_FILE))))
        for frame in frames:
            poses[frame.scan_index] = frame.world_from_scan
            with open_output(LABEL_FILE.format(frame.name)) as path:
                write_labels(path, frame.labels)
            if not (result := frame.result):
                continue
            statistics.add_result(result)
            for row in _iterate_object_rows(frame, result):
                write_row(row[: len(columns)])
            if PLY_FILE in export_templates:
                comment = f"{PLY_COMMENT}; dt {result.dt:g} s ({manifest.time_source})"
                with open_output(PLY_FILE.format(frame.name)) as path:
                    write_ply(path, frame.points, _compute_point_fields(frame, result), comment)
            if mcap_writer:
                if first_sensor_position is None:
                    first_sensor_position = transform_points(frame.world_from_scan, result.sensor)
                # MCAP times are unsigned, so a recording that starts before zero is shifted.
                _write_mcap_frame(mcap_writer, frame, result, first_sensor_position, frame.time - min(times[0], 0))
    pose_times, pose_array = times[list(poses)], np.array(list(poses.values()))
    with open_output(TUM_POSES_FILE) as path:
        write_poses(path, pose_array, pose_times)
    with open_output(KITTI_POSES_FILE) as path:  # This format has no times, so it needs a line for a skipped scan too.
        write_poses(path, _interpolate_poses(pose_array, pose_times, times))
    return statistics


def _iterate_object_rows(frame: SequenceFrame, result: FlowResult) -> Iterator[list[object]]:
    pair_cells = frame.scan_index, frame.name, round(frame.time, 6), round(result.dt, 6)
    for rigid_object in result.objects:
        velocity = rigid_object.velocity
        values = *rigid_object.centre, *rigid_object.size, rigid_object.yaw, *velocity, np.linalg.norm(velocity)
        yield [
            *(*pair_cells, rigid_object.id, int(rigid_object.dynamic)),
            *(round(float(value), 3) + 0.0 for value in values),  # Adding 0.0 converts -0.0 to 0.0.
            *(rigid_object.point_count, round(rigid_object.confidence, 3), rigid_object.class_name),
        ]


def _compute_point_fields(frame: SequenceFrame, result: FlowResult) -> dict[str, np.ndarray]:
    """Return (N,) arrays. `speed` is in m/s without the ego-motion, and `flow_*` is in meters with it."""
    with np.errstate(invalid="ignore"):
        speed = np.linalg.norm(result.flow - compute_rigid_flow(result.ego_motion, frame.points), axis=1) / result.dt
    flow = {f"flow_{axis}": values for axis, values in zip("xyz", result.flow.T, strict=True)}
    labels = {"dynamic": frame.labels == MOVING, "object_id": result.object_id, "foreground": result.foreground}
    return {"speed": speed} | flow | labels


def _write_mcap_frame(
    writer: McapWriter, frame: SequenceFrame, result: FlowResult, world_origin: np.ndarray, time_s: float
) -> None:
    """Write points relative to their sensor and poses relative to `world_origin` (3,): ROS viewers use float32."""
    point_table = build_point_table(
        (frame.points - result.sensor).astype(np.float32), _compute_point_fields(frame, result)
    )
    sensor_position = transform_points(frame.world_from_scan, result.sensor) - world_origin
    world_from_sensor = make_transform(frame.world_from_scan[:3, :3], sensor_position)
    writer.write_scan(time_s, world_from_sensor, point_table, list(_iterate_markers(result)))


def _iterate_markers(result: FlowResult) -> Iterator[Marker]:
    """Yield a box for each object, and a velocity arrow on top of each dynamic object's box."""
    for rigid_object in result.objects:
        center = rigid_object.centre - result.sensor
        size = np.maximum(rigid_object.size, _MIN_BOX_SIZE_M).tolist()
        namespace, rgb = ("moving", _DYNAMIC_RGB) if rigid_object.dynamic else ("still", _STATIC_RGB)
        sensor_from_box = make_yaw_transform(rigid_object.yaw, center)
        yield Marker(namespace, rigid_object.id, CUBE, sensor_from_box, size, (*rgb, _BOX_ALPHA))
        if rigid_object.dynamic:
            x, y, _ = rigid_object.velocity * _ARROW_DURATION_S
            sensor_from_arrow = make_yaw_transform(np.arctan2(y, x), center + np.array([0, 0, size[2] / 2]))
            arrow_size = np.hypot(x, y), _ARROW_WIDTH_M, _ARROW_WIDTH_M
            yield Marker("velocity", rigid_object.id, ARROW, sensor_from_arrow, arrow_size, (*rgb, 1))


def _interpolate_poses(poses: np.ndarray, times: np.ndarray, query_times: np.ndarray) -> np.ndarray:
    """Interpolate `poses` (K, 4, 4) from `times` (K,) to `query_times` (Q,), which are clipped to their range."""
    query_times = query_times.clip(times[0], times[-1])
    rotations = Slerp(times, Rotation.from_matrix(poses[:, :3, :3]))(query_times).as_matrix()
    translations = np.transpose([np.interp(query_times, times, values) for values in poses[:, :3, 3].T])
    return np.array(list(map(make_transform, rotations, translations)))
