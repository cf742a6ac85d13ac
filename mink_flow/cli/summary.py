"""The summaries of results that the commands print."""

from typing import TYPE_CHECKING

import numpy as np
from rich import box
from rich.console import Group
from rich.table import Column, Table

from mink_core.geometry.transforms import compute_rotation_angle
from mink_flow.result import FlowResult

if TYPE_CHECKING:
    from mink_core.io.series import ScanSeries
    from mink_flow.export.writers import SequenceStatistics


def build_pair_summary(result: FlowResult) -> Group:
    """Build one line on the ego-motion, and a table of the dynamic objects."""
    dynamic_objects = result.movers
    headline = (
        f"In {result.dt:g} s the sensor moved {result.ego_displacement_m:.3f} m and turned "
        f"{np.degrees(compute_rotation_angle(result.ego_motion)):.2f} degrees. "
        f"{len(dynamic_objects)} of {len(result.objects)} objects are moving."
    )
    titles = "Object", "x (m)", "y (m)", "Length (m)", "Speed (m/s)", "Points", "Confidence"
    table = Table(*(Column(title, justify="right") for title in titles), box=box.SIMPLE)
    for rigid_object in dynamic_objects:
        values = *rigid_object.centre[:2], rigid_object.size[0], np.linalg.norm(rigid_object.velocity)
        table.add_row(
            str(rigid_object.id),
            *(f"{value:.1f}" for value in values),
            str(rigid_object.point_count),
            f"{rigid_object.confidence:.2f}",
        )
    return Group(headline, table) if dynamic_objects else Group(headline)


def format_sequence_summary(statistics: "SequenceStatistics") -> str:
    """Format the totals of a run, including the sensor's mean speed, which reveals a wrong dt."""
    if not statistics.pair_count:
        return "No pair of scans has a flow estimate."
    summary = (
        f"Over {_format_count(statistics.pair_count, 'pair')} the sensor moved {statistics.distance_m:.1f} m, "
        f"at {statistics.distance_m / statistics.duration_s:.1f} m/s, "
        f"and saw {_format_count(len(statistics.dynamic_object_ids), 'moving object')}."
    )
    if statistics.predicted_pair_count:
        summary += (
            f" In {_format_count(statistics.predicted_pair_count, 'pair')} the scans did not determine the ego-motion, "
            "so the last velocity was carried; give --poses."
        )
    return summary


def format_timing(series: "ScanSeries") -> str:
    intervals = np.diff(series.times)
    bounds = sorted({f"{interval:.3g}" for interval in (intervals.min(), intervals.max())}, key=float)
    source = "assumed; set it with --dt" if series.time_source == "assumed" else f"from {series.time_source}"
    return f"dt is {' to '.join(bounds)} s ({source})."


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
