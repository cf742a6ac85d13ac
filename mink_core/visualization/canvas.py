"""A white Matplotlib figure with pixel coordinates: x to the right and y down from the top left corner."""

from functools import lru_cache
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

TEXT_COLOR, SECONDARY_TEXT_COLOR = "#1A1A1A", "#666666"
LINE_HEIGHT_PX = 20
_DPI, _FONT_SIZE_PT = 100, 10
_TEXT_STYLE: dict[str, Any] = {
    "fontsize": _FONT_SIZE_PT,
    "color": TEXT_COLOR,
    "va": "center_baseline",
    "parse_math": False,
}


@lru_cache(256)
def measure_text_width(text: str) -> float:
    """Return the width in pixels of `text` in the default style of `Canvas.draw_text`."""
    return text_to_path.get_text_width_height_descent(text, FontProperties(size=_FONT_SIZE_PT), False)[0] * _DPI / 72


class Canvas:
    """A drawing area of `width` by `height` pixels, which is rendered at `pixel_ratio` times that resolution."""

    def __init__(self, width: int, height: int, pixel_ratio: int = 1) -> None:
        self.width, self.height = width, height
        self.figure = Figure(figsize=(width / _DPI, height / _DPI), dpi=_DPI * pixel_ratio, facecolor="white")

    def convert_to_figure_coordinates(self, x: float, y: float) -> tuple[float, float]:
        return x / self.width, 1 - y / self.height

    def add_axes(self, left: float, top: float, width: float, height: float) -> Axes:
        lower_left = self.convert_to_figure_coordinates(left, top + height)
        return self.figure.add_axes((*lower_left, width / self.width, height / self.height))

    def draw_text(self, x: float, y: float, text: str, **style: Any) -> None:
        """Draw one line, vertically centered on `y`. `style` holds Matplotlib text properties."""
        self.figure.text(*self.convert_to_figure_coordinates(x, y), text, **_TEXT_STYLE | style)

    def render_pixels(self) -> np.ndarray:
        """Return the uint8 RGB image (H, W, 3)."""
        agg_canvas = FigureCanvasAgg(self.figure)
        agg_canvas.draw()
        return np.array(np.asarray(agg_canvas.buffer_rgba())[..., :3])
