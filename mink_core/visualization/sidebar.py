"""The window's sidebar: the title, the status, the legend and the key bindings."""

from textwrap import wrap
from typing import Any

import numpy as np
from matplotlib.patches import Rectangle

from mink_core.visualization.canvas import LINE_HEIGHT_PX, SECONDARY_TEXT_COLOR, TEXT_COLOR, Canvas
from mink_core.visualization.colors import BLUE, VERMILION
from mink_core.visualization.layers import Panel
from mink_core.visualization.legend import compute_legend_height, draw_legend
from mink_core.visualization.player import Player

SIDEBAR_WIDTH_PX = 310
_MARGIN_PX, _KEY_COLUMN_WIDTH_PX = 16, 72
_MAX_TITLE_LINE_LENGTH, _MAX_LINE_LENGTH = 27, 37

_SEQUENCE_BINDINGS = (("← →", "previous, next frame"), ("PgUp/Dn", "10 frames; Home, End"), ("Space", "play, pause"))
_STEP_BINDINGS = (("↑ ↓", "next, previous step"),)
_COMMON_BINDINGS = (
    ("Mouse", "rotate; Ctrl: pan; wheel: zoom"),
    ("R  T", "reset view, top view"),
    ("+  -", "point size"),
    ("S", "save a screenshot"),
    ("H  Q", "hide this help, quit"),
)


def render_sidebar(
    player: Player, panel: Panel, status_message: str, x_axis_angle: float, show_help: bool, pixel_ratio: int
) -> np.ndarray:
    """Return a uint8 RGB image (H, SIDEBAR_WIDTH_PX * pixel_ratio, 3), whose height fits its content.

    `x_axis_angle` is `Camera.x_axis_angle`, by which the color wheel is rotated.
    """
    frame_label = player.sequence.format_label(player.frame_index) + ("  ▶" if player.is_playing else "")
    paragraphs: list[tuple[str, dict[str, Any]]] = [
        (frame_label, {"color": SECONDARY_TEXT_COLOR}),
        (panel.caption, {}),
        (player.error_message, {"color": VERMILION}),
        (status_message, {"color": BLUE}),
    ]
    lines = [(line, {"fontsize": 12, "weight": "bold"}) for line in wrap(panel.title, _MAX_TITLE_LINE_LENGTH)]
    lines += [(line, style) for text, style in paragraphs for line in wrap(text, _MAX_LINE_LENGTH, max_lines=12)]
    bindings = _list_key_bindings(player) if show_help else [("H", "help")]
    legend_top, legend_width = _MARGIN_PX + LINE_HEIGHT_PX * len(lines) + 10, SIDEBAR_WIDTH_PX - 2 * _MARGIN_PX
    bindings_top = legend_top + compute_legend_height(panel, legend_width) + 14

    canvas = Canvas(SIDEBAR_WIDTH_PX, bindings_top + LINE_HEIGHT_PX * len(bindings) + _MARGIN_PX, pixel_ratio)
    canvas.figure.add_artist(Rectangle((0, 0), 1, 1, fill=False, edgecolor="#BBBBBB", linewidth=1.5))
    for row, (line, style) in enumerate(lines):
        canvas.draw_text(_MARGIN_PX, _MARGIN_PX + (row + 0.5) * LINE_HEIGHT_PX, line, **style)
    draw_legend(canvas, panel, _MARGIN_PX, legend_top, legend_width, x_axis_angle)
    for row, (key, description) in enumerate(bindings):
        y = bindings_top + (row + 0.5) * LINE_HEIGHT_PX
        highlight = BLUE if description == player.mode.description else None
        canvas.draw_text(_MARGIN_PX, y, key, color=highlight or TEXT_COLOR, weight="bold", fontsize=9)
        canvas.draw_text(
            _MARGIN_PX + _KEY_COLUMN_WIDTH_PX, y, description, color=highlight or SECONDARY_TEXT_COLOR, fontsize=9
        )
    return canvas.render_pixels()


def _list_key_bindings(player: Player) -> list[tuple[str, str]]:
    return [
        *((str(number), mode.description) for number, mode in enumerate(player.sequence.modes, 1)),
        *(_STEP_BINDINGS if player.step_count > 1 else ()),
        *(_SEQUENCE_BINDINGS if len(player.sequence) > 1 else ()),
        *_COMMON_BINDINGS,
    ]
