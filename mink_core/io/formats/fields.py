"""Construction of a scan from named per-point fields."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from textwrap import shorten

import numpy as np

from mink_core.errors import InputError
from mink_core.io.column_names import METERS_PER_UNIT, TICKS_PER_SECOND, get_length_scale, parse_column_name
from mink_core.io.formats.point_times import TIME_FIELD_NAMES, attach_point_times
from mink_core.io.scans import require_points
from mink_core.scan import Scan, convert_rings_to_pixels

AXES = ("x", "y", "z")
_MAX_FLOAT32_COORDINATE = 8192  # up to this magnitude the rounding error of float32 is below 0.0005


def _list_axis_aliases(axis: str, *survey_names: str) -> tuple[str, ...]:
    prefixes = ("", "p", "pos", "position", "point", "coord", "location", "cartesian")
    suffixes = ("pos", "coord", "coordinate", "1")  # X1 is the first of several returns
    vector_names = ("pointsmxyz", "points", "point")  # ParaView-based viewers append the component index
    return (
        *(prefix + axis for prefix in prefixes),
        *(f"{name}{AXES.index(axis)}" for name in vector_names),
        *survey_names,
        *(axis + suffix for suffix in suffixes),
    )


_FIELD_ALIASES = {
    "x": _list_axis_aliases("x", "easting"),
    "y": _list_axis_aliases("y", "northing"),
    "z": _list_axis_aliases("z", "elevation", "height"),
    "intensity": (
        *("intensity", "intensities", "i", "remission", "reflectance", "reflectivity"),
        *("signal", "signalphotons"),
    ),
    "ring": ("ring", "ringindex", "laserid", "lasernumber"),
    "time": (*(parse_column_name(name, TICKS_PER_SECOND)[0] for name in TIME_FIELD_NAMES), "rawtimestamp"),
    "gps_time": ("gpstime",),
}
"""The normalized names (see `parse_column_name`) of each field, in order of precedence."""


def find_fields(names: Iterable[str]) -> dict[str, str]:
    """Map each of x, y, z, intensity, ring, time and gps_time that is present to its name in the file."""
    names = list(names)
    fields = {}
    for field, aliases in _FIELD_ALIASES.items():
        unit_factors = METERS_PER_UNIT if field in AXES else TICKS_PER_SECOND if "time" in field else {}
        # CloudCompare prefixes its scalar fields with `scalar_`.
        bases = [parse_column_name(name, unit_factors)[0].removeprefix("scalar") for name in names]
        if alias := next((alias for alias in aliases if alias in bases), None):
            fields[field] = names[bases.index(alias)]
    return fields


def has_axes(names: Iterable[str]) -> bool:
    """Return whether `names` include x, y and z."""
    return find_fields(names).keys() >= set(AXES)


def require_xyz_fields(names: Iterable[str], source: Path | str, hint: str = "") -> dict[str, str]:
    """Return `find_fields(names)`, or raise `InputError`, ending in `hint`, if x, y or z is missing."""
    fields = find_fields(names := list(names))
    if not fields.keys() >= set(AXES):
        listed_names = shorten(", ".join(names), 100) or "none"
        raise InputError(f"{source} has no x, y and z among its fields: {listed_names}{hint}.")
    return fields


def build_scan_from_fields(
    fields: Mapping[str, np.ndarray], source: Path | str, units: str = "m", *, prefer_float32: bool = False
) -> Scan:
    """Copy per-point fields of shape (N,) or (H, W) into a scan, in row-major order.

    Args:
        fields: The arrays by their names in the file. Non-numeric or differently sized optional fields are ignored.
        source: The file or message, for error messages.
        units: The length unit to convert to where a name states one.
        prefer_float32: For formats without a float type: return float32 points unless their magnitude needs float64.
    """
    names = require_xyz_fields(fields, source)
    values = {field: np.ravel(fields[name]) for field, name in names.items()}
    point_count = len(values["x"])
    values = {
        field: array for field, array in values.items() if array.dtype.kind in "fiu" and len(array) == point_count
    }
    if invalid_axes := [axis for axis in AXES if axis not in values]:
        raise InputError(f"{source} does not hold one number per point in its field {names[invalid_axes[0]]!r}.")
    require_points(point_count, source)

    points = np.column_stack([values[axis] for axis in AXES])
    points = points.astype(np.promote_types(points.dtype.newbyteorder("="), np.float32), copy=False)
    if (scales := [get_length_scale(names[axis], units) for axis in AXES]) != [1, 1, 1]:
        points = (points * scales).astype(points.dtype)
    if prefer_float32 and not (np.isfinite(points) & (np.abs(points) > _MAX_FLOAT32_COORDINATE)).any():
        points = points.astype(np.float32)
    scan = Scan(
        points,
        intensity=values["intensity"].astype(np.float32) if "intensity" in values else None,
        pixels=convert_rings_to_pixels(values["ring"]) if "ring" in values else None,
    )
    if "time" in values:
        return _add_point_times(scan, values["time"], names["time"])
    return attach_point_times(scan, values["gps_time"], is_in_seconds=True) if "gps_time" in values else scan


def build_scan_from_records(records: np.ndarray, source: Path | str, units: str = "m") -> Scan:
    """Build a scan from a structured array."""
    return build_scan_from_fields({name: records[name] for name in records.dtype.names or ()}, source, units)


def _add_point_times(scan: Scan, ticks: np.ndarray, name: str) -> Scan:
    """Add the per-point times, unless `name` states a unit in which they do not span one sweep."""
    ticks_per_second = parse_column_name(name, TICKS_PER_SECOND)[1]
    if ticks_per_second and attach_point_times(scan, ticks / ticks_per_second, is_in_seconds=True).point_times is None:
        return scan
    return attach_point_times(scan, ticks, is_in_seconds=ticks_per_second == 1)
