"""The estimate for a pair of scans: each input point takes the motion of its rigid object."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple, Self
from zipfile import BadZipFile

import numpy as np

from mink_core.errors import InputError
from mink_core.io.atomic import atomic_write
from mink_core.io.format_version import check_format_version

NO_OBJECT = -1
UNLABELED_ID, UNLABELED_CLASS_NAME = 0, "unlabeled"
FORMAT_VERSION = 2
"""Version 1 has no `labels`, and its objects have no `class_name`."""
CONFIDENCE_RADIUS_M = 0.1


class RigidObject(NamedTuple):
    id: int
    transform: np.ndarray
    """(4, 4): target_from_source for the object's points, ego-motion included."""
    velocity: np.ndarray
    """(3,): over the ground, in m/s along the source's axes."""
    centre: np.ndarray
    """With `size` and `yaw`, the upright box around the object's source points."""
    size: np.ndarray
    yaw: float
    point_count: int
    confidence: float
    """From 0 to 1; 0.5 where the expected EPE is CONFIDENCE_RADIUS_M."""
    dynamic: bool
    class_name: str = UNLABELED_CLASS_NAME
    """A class of the weights' label map, such as "car"."""


def _build_object_table(objects: list[RigidObject]) -> np.ndarray:
    """Return a structured array with the fields of RigidObject."""
    name_length = max((len(item.class_name) for item in objects), default=1)
    formats = "i8", "(4,4)f8", "3f8", "3f8", "3f8", "f8", "i8", "f8", "?", f"U{name_length}"
    return np.array(objects, list(zip(RigidObject._fields, formats, strict=True)))


@dataclass(frozen=True, eq=False)
class FlowResult:
    """The N rows follow the source's rows. Lengths are in meters."""

    flow: np.ndarray
    """(N, 3), ego-motion included: `source + flow` lies in the target's frame. NaN for a row that is not finite."""
    ego_motion: np.ndarray
    """(4, 4): target_from_source for a static point."""
    foreground: np.ndarray
    """(N,): the probability of lying on a movable object, parked or not."""
    object_id: np.ndarray
    """(N,): the `id` of the point's object, or -1."""
    dynamic: np.ndarray
    """(N,): whether the point's object moves at 0.5 m/s or more over the ground."""
    objects: list[RigidObject]
    dt: float
    sensor: np.ndarray = field(default_factory=lambda: np.zeros(3))
    """Zero, unless the source's origin is far from its sensor, as in a map: then roughly where the sensor is."""
    deskewed: bool = False
    """Whether the sensor's motion during each sweep was removed for the estimate."""
    problem: str = ""
    """Why there is no estimate, where the flow is unknown."""
    labels: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))
    """(N,) int32: the semantic label ids that `Segmenter` returns. All 0 if the weights have no semantic head."""
    ego_motion_covariance: np.ndarray = field(default_factory=lambda: np.full((6, 6), np.nan))
    """(6, 6): of the translation at the sensor, in meters, and the rotation, in radians, along the source's x, y and
    z. Zero for a given ego-motion."""
    ego_motion_predicted: bool = False
    """Whether a stream carried its last velocity along a direction that the scans do not determine."""

    def __post_init__(self) -> None:
        if not len(self.labels):
            object.__setattr__(self, "labels", np.full(len(self.flow), UNLABELED_ID, np.int32))

    @classmethod
    def create_unknown(cls, point_count: int, dt: float, problem: str = "") -> Self:
        flow, foreground = np.full((point_count, 3), np.nan, np.float32), np.zeros(point_count, np.float32)
        object_id, dynamic = np.full(point_count, NO_OBJECT), np.zeros(point_count, bool)
        return cls(flow, np.full((4, 4), np.nan), foreground, object_id, dynamic, [], dt, problem=problem)

    @property
    def known(self) -> bool:
        """False for a stream's pair that could not be matched."""
        return bool(np.isfinite(self.ego_motion).all())

    @property
    def movers(self) -> list[RigidObject]:
        """The dynamic objects, the largest first."""
        return sorted((item for item in self.objects if item.dynamic), key=lambda item: -item.point_count)

    @property
    def ego_displacement_m(self) -> float:
        """How far the source's frame moved at the sensor. It is zero for scans that are registered in one map."""
        return float(np.linalg.norm((self.ego_motion - np.eye(4)) @ [*self.sensor, 1]))

    def save(self, path: str | Path, **extras: Any) -> None:
        """Write an .npz with each field, and any extra arrays, under its name; `objects` is a structured array."""
        arrays = extras | {field.name: getattr(self, field.name) for field in fields(self)}
        arrays.update(objects=_build_object_table(self.objects), format_version=FORMAT_VERSION)
        with atomic_write(path) as file:
            np.savez(file, **arrays)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read what `save` or `mink-flow predict` wrote."""
        return cls.from_arrays(read_result_arrays(path))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        values = {field.name: _to_python_scalar(arrays[field.name]) for field in fields(cls) if field.name in arrays}
        values["objects"] = [RigidObject(*map(_to_python_scalar, row)) for row in arrays["objects"]]
        return cls(**values)


_REQUIRED_KEYS = {"flow", "ego_motion", "foreground", "object_id", "dynamic", "objects", "dt", "format_version"}


def read_result_arrays(path: str | Path) -> dict[str, np.ndarray]:
    """Return every array of a result file, the extras included."""
    with Path(path).open("rb") as file:
        try:
            arrays = dict(np.lib.npyio.NpzFile(file))
        except (BadZipFile, ValueError, EOFError) as error:
            raise InputError(f"{path} is not a flow result: it is damaged, or no .npz file.") from error
    if missing := _REQUIRED_KEYS - arrays.keys():
        raise InputError(f"{path} is not a flow result: it lacks {', '.join(sorted(missing))}.")
    check_format_version(path, arrays["format_version"], FORMAT_VERSION)
    return arrays


def _to_python_scalar(value: np.ndarray) -> Any:
    return value if value.ndim else value.item()
