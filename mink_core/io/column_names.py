"""Column names: their normalized spelling, the units that they state, and the options that supply them."""

import re
from collections.abc import Mapping

from mink_core.errors import InputError


def _expand_spellings(values: Mapping[str, float]) -> dict[str, float]:
    return {spelling: value for spellings, value in values.items() for spelling in spellings.split()}


METERS_PER_UNIT = _expand_spellings(
    {
        "m meter meters metre metres": 1.0,
        "cm centimeters centimetres": 0.01,
        "mm millimeters millimetres": 0.001,
        "ft feet": 0.3048,
    }
)
TICKS_PER_SECOND = _expand_spellings(
    {
        "s sec secs seconds": 1.0,
        "ms msec millis milliseconds": 1e3,
        "us usec micros microseconds": 1e6,
        "ns nsec nsecs nanos nanosec nanoseconds": 1e9,
    }
)

_BRACKETED_UNIT = re.compile(r"[(\[]\s*(\w*).*")
_MICRO_PREFIX = re.compile("[\N{MICRO SIGN}\N{GREEK SMALL LETTER MU}]")


def parse_column_name(name: str, unit_factors: Mapping[str, float]) -> tuple[str, float | None]:
    """Return the name's lowercase letters and digits without its unit, and that unit's entry in `unit_factors`.

    `X (mm)`, `x[mm]` and `x_mm` all give `("x", 0.001)` with `METERS_PER_UNIT`. The factor is None if the name states
    no unit of `unit_factors`.
    """
    name = _MICRO_PREFIX.sub("u", name.lower())
    words = re.findall(r"[^\W_]+", _BRACKETED_UNIT.sub("", name))
    factor = unit_factors[words.pop()] if words and words[-1] in unit_factors else None
    if bracket := _BRACKETED_UNIT.search(name):
        factor = unit_factors.get(bracket[1], factor)
    return "".join(words), factor


def get_length_scale(name: str, units: str) -> float:
    """Return the factor that converts the column `name` to `units`; 1 if the name states no length unit."""
    if units not in METERS_PER_UNIT:
        raise InputError(f"units must be m, cm, mm or ft, not {units!r}.")
    meters_per_unit = parse_column_name(name, METERS_PER_UNIT)[1]
    return 1.0 if meters_per_unit is None else meters_per_unit / METERS_PER_UNIT[units]


def split_column_names(columns: str | None) -> list[str]:
    """Split the value of `--columns` or `--pose-columns`. None gives an empty list."""
    return [name.strip() for name in columns.split(",")] if columns else []
