"""Bird's-eye-view rendering with x to the right and y up. It requires neither a display nor OpenGL."""

import math
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.patheffects import withStroke
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar
from PIL import Image

from mink_core.errors import InputError
from mink_core.io.atomic import atomic_write
from mink_core.visualization.canvas import SECONDARY_TEXT_COLOR, TEXT_COLOR, Canvas
from mink_core.visualization.extent import ViewExtent
from mink_core.visualization.layers import Arrows, Boxes, Panel, Points
from mink_core.visualization.legend import compute_legend_height, draw_legend

# The layout is fixed so that the rasterized points are never resampled.
_SCENE_SIZE_PX, _MARGIN_PX, _HEADER_HEIGHT_PX = 800, 16, 60
_ANNOTATION_SIZE_PX, _ANNOTATION_OFFSET_PX = np.array([64, 16]), np.array([0, 26])
_MAX_COLUMN_COUNT = 3
_MAX_FRAME_LABEL_LENGTH = 48


def save_panels(panels: Sequence[Panel], path: str | Path) -> None:
    """Render `panels` and write them as one PNG."""
    if Path(path).suffix.lower() != ".png":
        raise InputError(f"The image path {path} must end in .png.")
    write_png(render_panels(panels), path)


def write_png(pixels: np.ndarray, path: str | Path) -> None:
    """Write uint8 `pixels` (H, W, 3) atomically."""
    with atomic_write(path) as file:
        Image.fromarray(pixels).save(file, "png")


def render_panels(panels: Sequence[Panel], frame_label: str = "") -> np.ndarray:
    """Return `panels` in a grid of up to three columns, as a uint8 RGB image (H, W, 3)."""
    row_count = math.ceil(len(panels) / _MAX_COLUMN_COUNT)
    column_count = math.ceil(len(panels) / row_count)
    legend_height = max(compute_legend_height(panel, _SCENE_SIZE_PX) for panel in panels)
    row_height = _HEADER_HEIGHT_PX + _SCENE_SIZE_PX + _MARGIN_PX + legend_height
    column_width = _SCENE_SIZE_PX + _MARGIN_PX
    canvas = Canvas(column_count * column_width + _MARGIN_PX, row_count * row_height)
    frame_label = frame_label[-_MAX_FRAME_LABEL_LENGTH:]
    for index, panel in enumerate(panels):
        row, column = divmod(index, column_count)
        left, top = _MARGIN_PX + column * column_width, row * row_height
        canvas.draw_text(left, top + 22, panel.title, fontsize=14)
        canvas.draw_text(left, top + 46, panel.caption, color=SECONDARY_TEXT_COLOR)
        canvas.draw_text(left + _SCENE_SIZE_PX, top + 22, frame_label, color=SECONDARY_TEXT_COLOR, ha="right")
        scene_top = top + _HEADER_HEIGHT_PX
        _draw_scene(canvas.add_axes(left, scene_top, _SCENE_SIZE_PX, _SCENE_SIZE_PX), panel)
        draw_legend(canvas, panel, left, scene_top + _SCENE_SIZE_PX + _MARGIN_PX // 2, _SCENE_SIZE_PX)
    return canvas.render_pixels()


def _draw_scene(axes: Axes, panel: Panel) -> None:
    """Draw the layers and a scale bar. The data coordinates of `axes` are pixels from its lower left corner."""
    extent = ViewExtent.from_panels([panel])
    min_xy, pixels_per_meter = np.subtract(extent.center, extent.radius), _SCENE_SIZE_PX / (2 * extent.radius)
    image = np.full((_SCENE_SIZE_PX, _SCENE_SIZE_PX, 3), 255, np.uint8)
    for layer in panel.layers:
        if isinstance(layer, Points):
            _rasterize_points(image, layer, min_xy, pixels_per_meter)
        elif isinstance(layer, Boxes):
            polygons = list((layer.compute_bev_corners() - min_xy) * pixels_per_meter)
            axes.add_collection(PolyCollection(polygons, facecolor="none", edgecolor=layer.color))
        else:
            _draw_arrows(axes, layer, min_xy, pixels_per_meter)
    axes.imshow(image, origin="lower", extent=(0, _SCENE_SIZE_PX, 0, _SCENE_SIZE_PX), interpolation="nearest")
    axes.set(xlim=(0, _SCENE_SIZE_PX), ylim=(0, _SCENE_SIZE_PX), xticks=[], yticks=[])
    axes.spines[:].set_color("#CCCCCC")
    _draw_scale_bar(axes, extent.radius / 2, pixels_per_meter)


def _draw_scale_bar(axes: Axes, max_length_m: float, pixels_per_meter: float) -> None:
    """Draw a bar with the largest length in the 1-2-5 series that does not exceed `max_length_m`."""
    decade = 10.0 ** math.floor(math.log10(max_length_m))
    length_m = max(factor * decade for factor in (1, 2, 5) if factor == 1 or factor * decade <= max_length_m)
    scale_bar = AnchoredSizeBar(
        axes.transData, length_m * pixels_per_meter, f"{length_m:g} m", "lower left", pad=0.5, size_vertical=2
    )
    scale_bar.patch.set(edgecolor="none", alpha=0.8)
    axes.add_artist(scale_bar)


def _rasterize_points(image: np.ndarray, layer: Points, min_xy: np.ndarray, pixels_per_meter: float) -> None:
    """Write the points into `image` in order of increasing z. A scatter plot with per-point colors is much slower."""
    z_order = np.argsort(layer.positions[:, 2])
    point_indices = z_order[np.isfinite(layer.positions[z_order, :3]).all(axis=1)]
    colors = np.broadcast_to(np.rint(np.multiply(layer.colors, 255)), (len(layer.positions), 3))[point_indices]
    corner_pixels = (layer.positions[point_indices, :2] - min_xy) * pixels_per_meter - (layer.size - 1) / 2
    pixels = corner_pixels[:, None] + list(product(range(layer.size), repeat=2))
    inside_mask = ((pixels >= 0) & (pixels < _SCENE_SIZE_PX)).all(axis=2)
    x, y = pixels[inside_mask].astype(int).T
    image[y, x] = colors[inside_mask.nonzero()[0]]


def _draw_arrows(axes: Axes, layer: Arrows, min_xy: np.ndarray, pixels_per_meter: float) -> None:
    """Draw the arrows. Each annotation takes the first free position of: past the tip, above or below the origin."""
    origins, vectors = (layer.origins[:, :2] - min_xy) * pixels_per_meter, layer.vectors[:, :2] * pixels_per_meter
    arrow_style: dict[str, Any] = {"angles": "xy", "scale_units": "xy", "scale": 1, "width": 0.0025, "minlength": 0}
    axes.quiver(*origins.T, *vectors.T, color=layer.color, **arrow_style)
    outline = withStroke(linewidth=3, foreground="white")
    text_style: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": 9, "path_effects": [outline]}
    occupied_positions: list[np.ndarray] = []
    for annotation, tip, vector in zip(layer.annotations, origins + vectors, vectors, strict=False):
        past_tip = tip + vector / max(float(np.hypot(*vector)), 1e-6) * (_ANNOTATION_SIZE_PX / 2 + 4)
        for position in (past_tip, tip - vector + _ANNOTATION_OFFSET_PX, tip - vector - _ANNOTATION_OFFSET_PX):
            is_inside = (np.abs(position - _SCENE_SIZE_PX / 2) < (_SCENE_SIZE_PX - _ANNOTATION_SIZE_PX) / 2).all()
            overlaps = any((np.abs(position - other) < _ANNOTATION_SIZE_PX).all() for other in occupied_positions)
            if is_inside and not overlaps:
                axes.text(position[0], position[1], annotation, color=TEXT_COLOR, **text_style)
                occupied_positions.append(position)
                break
