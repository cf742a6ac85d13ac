"""A bar chart of the scores of several runs, with one panel per unit."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from mink_core.errors import InputError
from mink_core.io.export.embedded_checksum import require_replaceable, write_with_checksum
from mink_core.visualization.colors import CATEGORIES
from mink_seg.evaluation.comparison import ScoredRun, Unit, collect_score_sections

_HATCHES = ("", "//", "..")


def save_bar_plot(runs: Mapping[str, ScoredRun], path: Path) -> None:
    """Write the chart in the format given by the suffix of `path`: .png, .svg or .pdf. It replaces any file."""
    panels: dict[Unit, dict[str, list[float]]] = {}
    for section in collect_score_sections(list(runs.values())):
        for (title, unit), scores in section.items():
            panels.setdefault(unit, {})[title] = scores
    group_counts = [len(rows) for rows in panels.values()]
    width_inches = 2 + len(panels) + sum(group_counts) * (0.35 + 0.1 * len(runs))
    figure = Figure(figsize=(width_inches, 4.5), layout="constrained")
    all_axes = figure.subplots(1, len(panels), squeeze=False, width_ratios=group_counts)[0]
    bars = [_draw_panel(axes, *panel) for axes, panel in zip(all_axes, panels.items(), strict=True)]
    legend = figure.legend(bars[0], list(runs), loc="outside upper center", ncols=min(len(runs), 6), frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    with write_with_checksum(path, overwrite=True) as temporary_path:
        figure.savefig(temporary_path, dpi=110, metadata={"Title": _format_title(type(next(iter(runs.values()))))})


def require_bar_plot(path: Path, run_class: type[ScoredRun]) -> None:
    """Raise InputError unless the file `path` is an unmodified chart of runs of `run_class`."""
    require_replaceable(path, overwrite=False)
    if _format_title(run_class).encode() not in path.read_bytes():
        raise InputError(f"{path} is the output of another command.")


def _format_title(run_class: type[ScoredRun]) -> str:
    """Return the title in the file's metadata, which all three formats store uncompressed."""
    return f"Scores of {run_class.COMMAND}"


def _draw_panel(axes: Axes, unit: Unit, rows: dict[str, list[float]]) -> list[Rectangle]:
    """Draw one group of bars per row, and return one bar of each run for the legend."""
    heights_by_run = np.ma.masked_invalid(list(rows.values())).filled(np.nan).T
    bars, width = [], 0.8 / len(heights_by_run)
    for run_index, heights in enumerate(heights_by_run):
        cycle, color_index = divmod(run_index, len(CATEGORIES))
        positions = np.arange(len(rows)) + (run_index + 0.5) * width - 0.4
        hatch = _HATCHES[cycle % len(_HATCHES)]
        bars.append(axes.bar(positions, heights, width, color=CATEGORIES[color_index], hatch=hatch)[0])
    axes.set(ylabel=unit.label, ylim=(0, unit.maximum), axisbelow=True)
    axes.set_xticks(range(len(rows)), list(rows), rotation=40, ha="right", rotation_mode="anchor", parse_math=False)
    axes.grid(axis="y", alpha=0.3)
    return bars
