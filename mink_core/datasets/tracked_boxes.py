"""Drives with tracked boxes in a CSV file: `scans/`, `times.txt` and `reference/{boxes.csv,poses.txt,region.json}`."""

import json
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from textwrap import shorten
from typing import Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from mink_core.config.base import Settings
from mink_core.config.loading import build_config
from mink_core.datasets.box_recording import BOX_CLASSES, BoxRecording, add_cuboid
from mink_core.datasets.cuboids import Cuboid, compute_cuboid_flow
from mink_core.datasets.dataset import list_files, parse_frame_number
from mink_core.datasets.recording import Recording, RecordingsConfig
from mink_core.datasets.selection import Names, select_names
from mink_core.errors import InputError
from mink_core.geometry.transforms import make_transform, make_yaw_transform
from mink_core.io.listing import sort_naturally
from mink_core.io.poses import read_poses, read_times
from mink_core.io.scans import translate_read_errors
from mink_core.io.table import Table, find_table, iterate_text_lines
from mink_core.scan import ScanPair

_NUMERIC_COLUMNS = ("frame", "x", "y", "z", "length", "width", "height", "yaw")
_VELOCITY_COLUMNS = ("vx", "vy")

Velocities = dict[tuple[int, int], np.ndarray]
"""(3,) meters per second over the ground, along the scan's axes, by frame number and `Cuboid.track_id`."""


class AnnotatedRegion(Settings):
    """The part of a scan in which every movable object has a box. Ranges are measured in the xy plane."""

    min_range_m: NonNegativeFloat = 0.0
    max_range_m: PositiveFloat = np.inf
    max_azimuth_deg: float = Field(default=180.0, gt=0, le=180)
    """The largest angle from the x axis, to either side."""

    @model_validator(mode="after")
    def _validate_ranges(self) -> Self:
        if self.min_range_m >= self.max_range_m:
            raise ValueError(
                f"min_range_m is {self.min_range_m:g}, but must be below max_range_m, {self.max_range_m:g}"
            )
        return self


@dataclass(frozen=True, eq=False)
class TrackedBoxRecording(BoxRecording):
    region: AnnotatedRegion
    velocities: Velocities

    def compute_annotated_mask(self, points: np.ndarray, scan_index: int) -> np.ndarray:
        x, y, region = points[:, 0], points[:, 1], self.region
        ranges, azimuths_deg = np.hypot(x, y), np.degrees(np.abs(np.arctan2(y, x)))
        return (
            (ranges >= region.min_range_m) & (ranges <= region.max_range_m) & (azimuths_deg <= region.max_azimuth_deg)
        )

    def compute_flow(self, pair: ScanPair, source_index: int, target_index: int) -> np.ndarray | None:
        """A box with a velocity moves by it. Any other box moves to its track's box in the target."""
        if pair.ego_motion is None:
            return None
        source_cuboids = self.get_cuboids(source_index)
        target_cuboids = {cuboid.track_id: cuboid for cuboid in self.get_cuboids(target_index)}
        for cuboid in source_cuboids:
            if (velocity := self.velocities.get((int(self.frame_numbers[source_index]), cuboid.track_id))) is not None:
                target_from_box = pair.ego_motion @ make_transform(np.eye(3), velocity * pair.dt) @ cuboid.scan_from_box
                target_cuboids[cuboid.track_id] = replace(cuboid, scan_from_box=target_from_box)
        return compute_cuboid_flow(pair, source_cuboids, list(target_cuboids.values()))


class TrackedBoxesConfig(RecordingsConfig):
    """`root` is one sequence, which has a `scans` directory, or a directory of sequences."""

    kind: Literal["tracked_boxes"] = "tracked_boxes"
    sequences: Names = None

    def open_recordings(self) -> list[Recording]:
        root = self.root.resolve()
        scan_directories = [root / "scans"] if (root / "scans").is_dir() else sort_naturally(root.glob("*/scans"))
        directories = {path.parent.name: path.parent for path in scan_directories}
        if not directories:
            raise InputError(f"{self.root} contains neither a scans directory nor SEQUENCE/scans.")
        names = select_names(directories, self.sequences, self.root, "sequence")
        return [self._open_sequence(directories[name]) for name in names]

    def _open_sequence(self, directory: Path) -> Recording:
        scan_paths = list_files(directory / "scans", [".bin"])
        frames = np.array([parse_frame_number(path) for path in scan_paths])
        time_path, pose_path = directory / "times.txt", directory / "reference" / "poses.txt"
        times, poses = read_times(time_path), read_poses(pose_path).poses
        for path, values in ((time_path, times), (pose_path, poses)):
            if len(values) != len(scan_paths):
                raise InputError(f"{path} has {len(values)} lines, but {directory} has {len(scan_paths)} scans.")
        velocities: Velocities = {}
        cuboids, region = None, AnnotatedRegion()
        if self.labelled:
            cuboids, velocities = _read_boxes(directory / "reference" / "boxes.csv")
            region = _read_region(directory / "reference" / "region.json")
        return TrackedBoxRecording(directory.name, frames, times, poses, scan_paths, cuboids, region, velocities)


def _read_region(path: Path) -> AnnotatedRegion:
    with translate_read_errors(path):
        return build_config(AnnotatedRegion, json.loads(path.read_bytes()), str(path))


def _normalize_names(names: list[str]) -> list[str]:
    return [name.lower().replace(" ", "_") for name in names]


def _find_box_table(path: Path) -> Table:
    table = find_table(path, 1, is_header=lambda names: "track_id" in _normalize_names(names))
    # A first row with a second kind of delimiter in a text cell would otherwise be skipped as a title.
    preamble = [line.strip() for _, line in islice(iterate_text_lines(path), table.preamble_line_count)]
    if table.names and (last_line := next(filter(None, reversed(preamble))))[0].isdecimal():
        raise InputError(f"{path} has the row {shorten(last_line, 80)!r}, whose delimiters differ from the header's.")
    return table.apply_column_names([], "the header")


def _read_boxes(path: Path) -> tuple[dict[int, list[Cuboid]], Velocities]:
    """Return the boxes of each frame number, and the velocities that the file states."""
    with translate_read_errors(path):
        table = _find_box_table(path)
        names = _normalize_names(table.names)
        numeric_names = _NUMERIC_COLUMNS + (_VELOCITY_COLUMNS if set(_VELOCITY_COLUMNS) & set(names) else ())
        if missing := [name for name in ("track_id", "category", *numeric_names) if name not in names]:
            raise InputError(f"{path} needs a header with the columns {', '.join(missing)}.")
        column_indices = {name: index for index, name in enumerate(names)}
        values = table.read_columns([column_indices[name] for name in numeric_names])
        rows = list(table.iterate_rows())
    cuboids: dict[int, list[Cuboid]] = {}
    velocities: Velocities = {}
    track_ids: dict[str, int] = {}
    for (line_number, cells), (frame, x, y, z, *size_yaw_velocity) in zip(rows, values, strict=True):
        if not any(cells):
            continue
        location = f"Line {line_number} of {path}"
        size, yaw, velocity = np.array(size_yaw_velocity[:3]), size_yaw_velocity[3], size_yaw_velocity[4:]
        track_name, category = cells[column_indices["track_id"]], cells[column_indices["category"]].lower()
        if category not in BOX_CLASSES[1:]:
            raise InputError(f"{location} has the category {category!r}; use one of {', '.join(BOX_CLASSES[1:])}.")
        if not (track_name and frame >= 0 and frame.is_integer()):
            raise InputError(
                f"{location} has track_id {track_name!r} and frame {frame:g}; it needs an ID and a frame number."
            )
        track_id = track_ids.setdefault(track_name, len(track_ids) + 1)
        cuboid = Cuboid(track_id, BOX_CLASSES.index(category), make_yaw_transform(yaw, (x, y, z)), size)
        add_cuboid(cuboids.setdefault(int(frame), []), cuboid, location)
        if velocity and np.isfinite(velocity).all():
            velocities[int(frame), track_id] = np.array([*velocity, 0.0])
    return cuboids, velocities
