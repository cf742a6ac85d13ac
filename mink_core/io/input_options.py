"""Options for reading a recording, shared by the Python API and every command that reads scans."""

import functools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

from mink_core.errors import InputError

DEFAULT_DT_S = 0.1
ALL_SENSORS = "all"
_LENGTH_UNITS = ("m", "cm", "mm", "ft")
_DTYPES = ("float32", "float64")
_REPEAT_MODES = ("lost", "extra", "static")

_option = functools.partial(Option, rich_help_panel="Input")


@dataclass(frozen=True)
class InputOptions:
    dt: Annotated[
        float | None, _option(help="Seconds between scans. Default: the recording's timestamps, or 0.1 without any.")
    ] = None
    times: Annotated[Path | None, _option(help="A file with one timestamp per scan and line.")] = None
    poses: Annotated[Path | None, _option(help="The sensor's poses, in KITTI or TUM format.")] = None
    topic: Annotated[str | None, _option(help="The point cloud topic, for a bag with several.")] = None
    odometry: Annotated[
        str | None, _option(help="The bag topic with the poses: Odometry, PoseStamped, /tf or /tf:FIXED_FRAME.")
    ] = None
    axes: Annotated[
        str, _option(help="Directions of x, y and z: Forward, Back, Left, Right, Up, Down. A camera is rdf.")
    ] = "flu"
    units: Annotated[str, _option(help=f"The unit of the scans and --poses: {', '.join(_LENGTH_UNITS)}.")] = "m"
    tilt: Annotated[
        tuple[float, float] | None,
        _option(metavar="ROLL PITCH", help="Mounting angles in degrees; nose down is positive. Overrides a bag's TF."),
    ] = None
    deskew: Annotated[
        bool, _option(help="Use per-point times. Disable it for scans that are already motion-compensated.")
    ] = True
    columns: Annotated[
        str | None, _option(help="Column names of a text or .bin file without a header, such as index,x,y,z,intensity.")
    ] = None
    dtype: Annotated[str | None, _option(help=f"The number type of a .bin file: {' or '.join(_DTYPES)}.")] = None
    pose_columns: Annotated[
        str | None, _option(help="Column names of the --poses file, such as time,x,y,z,qw,qx,qy,qz.")
    ] = None
    sensor: Annotated[
        str | None,
        _option(help="Select one of several sensors by file name pattern or frame_id; 'all' reads them as one."),
    ] = None
    repeats: Annotated[
        str | None,
        _option(help="What a copy of the previous scan stands for: a 'lost' scan, an 'extra' one or a 'static' scene."),
    ] = None

    def __post_init__(self) -> None:
        if self.dt is not None and not 0 < self.dt < math.inf:
            raise InputError(f"dt must be a positive number of seconds, not {self.dt}.")
        for name, choices in (("units", _LENGTH_UNITS), ("dtype", _DTYPES), ("repeats", _REPEAT_MODES)):
            if (value := getattr(self, name)) is not None and value not in choices:
                raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
        if self.tilt is not None and not all(map(math.isfinite, self.tilt)):
            raise InputError(f"tilt must be a finite roll and pitch in degrees, not {self.tilt}.")
        if self.poses is not None and self.odometry is not None:
            raise InputError("poses and odometry both specify the sensor's poses; choose one.")
        if self.pose_columns is not None and self.poses is None:
            raise InputError(f"pose_columns={self.pose_columns!r} describes a pose file, but poses is not set.")

    @property
    def has_standard_axes(self) -> bool:
        return self.axes.lower() == InputOptions.axes
