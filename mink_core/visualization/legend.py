"""A panel's legend, used both below an image and in the window's sidebar. Coordinates are in pixels."""

import math
from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.patches import Circle

from mink_core.visualization.canvas import LINE_HEIGHT_PX, SECONDARY_TEXT_COLOR, Canvas, measure_text_width
from mink_core.visualization.colors import GRAY, ColorScale, ColorTable, ColorWheel
from mink_core.visualization.layers import Arrows, Boxes, Layer, Panel, Points

_MARKER_WIDTH_PX = 38
_COLOR_BAR_HEIGHT_PX, _MAX_COLOR_BAR_WIDTH_PX = 60, 400
_WHEEL_SIZE_PX = 116

LegendEntry = tuple[str, dict[str, Any]]
"""A label and the `Line2D` keyword arguments of its marker."""


def compute_legend_height(panel: Panel, width: int) -> int:
    colormap_height = {ColorScale: _COLOR_BAR_HEIGHT_PX, ColorWheel: _WHEEL_SIZE_PX}.get(type(panel.colormap), 0)
    return colormap_height + LINE_HEIGHT_PX * _count_rows(_collect_entries(panel), width)


def draw_legend(canvas: Canvas, panel: Panel, left: int, top: int, width: int, x_axis_angle: float = 0.0) -> None:
    """Draw the entries, then the color bar or wheel. The wheel is rotated counterclockwise by `x_axis_angle` (rad)."""
    entries = _collect_entries(panel)
    row_count = _count_rows(entries, width)
    for index, (label, marker_style) in enumerate(entries):
        column, row = divmod(index, row_count)
        x, y = left + column * _measure_column_width(entries), top + (row + 0.5) * LINE_HEIGHT_PX
        figure_x, figure_y = canvas.convert_to_figure_coordinates(x + 7, y)
        canvas.figure.add_artist(Line2D([figure_x], [figure_y], linestyle="none", **marker_style))
        canvas.draw_text(x + 22, y, label)
    colormap_top = top + row_count * LINE_HEIGHT_PX
    if isinstance(panel.colormap, ColorScale):
        _draw_color_bar(canvas, panel.colormap, left, colormap_top, min(width, _MAX_COLOR_BAR_WIDTH_PX))
    elif isinstance(panel.colormap, ColorWheel):
        _draw_color_wheel(canvas, panel.colormap, left, colormap_top, x_axis_angle)


def _count_rows(entries: list[LegendEntry], width: int) -> int:
    column_count = max(1, int(width // _measure_column_width(entries)))
    return math.ceil(len(entries) / column_count)


def _measure_column_width(entries: list[LegendEntry]) -> float:
    return _MARKER_WIDTH_PX + max((measure_text_width(label) for label, _ in entries), default=0)


def _collect_entries(panel: Panel) -> list[LegendEntry]:
    layers = list(panel.layers)
    if isinstance(table := panel.colormap, ColorTable):
        layers += [
            Points(np.zeros((0, 3)), color, name) for name, color in zip(table.names, table.palette, strict=True)
        ]
    return [(layer.label, _build_marker_style(layer)) for layer in layers if layer.label]


def _build_marker_style(layer: Layer) -> dict[str, Any]:
    if isinstance(layer, Arrows):
        return {"marker": r"$\rightarrow$", "markersize": 12, "color": layer.color}
    if isinstance(layer, Boxes):
        return {"marker": "s", "markersize": 8, "color": layer.color, "markerfacecolor": "none"}
    colors = np.reshape(layer.colors, (-1, 3))
    return {"marker": "o", "markersize": 8, "color": tuple(colors.mean(axis=0).clip(0, 1)) if len(colors) else GRAY}


def _draw_color_bar(canvas: Canvas, scale: ColorScale, left: int, top: int, width: int) -> None:
    canvas.draw_text(left, top + 12, scale.label)
    axes = canvas.add_axes(left + 4, top + 25, width - 16, 10)
    color_bar = canvas.figure.colorbar(scale.create_mappable(), axes, location="bottom")
    color_bar.set_ticks(np.linspace(scale.min_value, scale.max_value, 3).tolist(), labels=None)
    color_bar.ax.xaxis.set_major_formatter("{x:g}")
    color_bar.ax.tick_params(labelsize=9, length=2)


def _draw_color_wheel(canvas: Canvas, wheel: ColorWheel, left: int, top: int, x_axis_angle: float) -> None:
    axes = canvas.add_axes(left, top, _WHEEL_SIZE_PX, _WHEEL_SIZE_PX)
    grid = np.linspace(-1, 1, _WHEEL_SIZE_PX)
    vectors = ((grid + 1j * grid[:, None]) * np.exp(-1j * x_axis_angle) * wheel.max_magnitude).ravel()
    colors = wheel.map_to_colors(np.column_stack([vectors.real, vectors.imag])).reshape(len(grid), len(grid), 3)
    image = axes.imshow(colors.clip(0, 1), origin="lower", extent=(-1, 1, -1, 1))
    image.set_clip_path(Circle((0, 0), 1, transform=axes.transData))
    for axis_name, angle in (("x", x_axis_angle), ("y", x_axis_angle + np.pi / 2)):
        x, y = np.cos(angle), np.sin(angle)
        axes.plot([0, x], [0, y], color="white", linewidth=0.8)
        axes.text(1.2 * x, 1.2 * y, axis_name, ha="center", va="center", fontsize=9, color=SECONDARY_TEXT_COLOR)
    axes.set(xlim=(-1.35, 1.35), ylim=(-1.35, 1.35))
    axes.set_axis_off()
    for row, line in enumerate((wheel.label, "hue: direction", f"saturates at {wheel.max_magnitude:g}")):
        canvas.draw_text(left + _WHEEL_SIZE_PX + 6, top + _WHEEL_SIZE_PX / 2 + (row - 1) * LINE_HEIGHT_PX, line)
