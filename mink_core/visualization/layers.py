"""The scene description that the renderers take, in meters with z up. A layer with a label has a legend entry."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mink_core.visualization.colors import BLACK, GRAY, Color, Colormap


@dataclass(frozen=True, eq=False)
class Points:
    positions: np.ndarray
    """(N, 3). Non-finite points are not drawn."""
    colors: Color | np.ndarray = GRAY
    """One color or (N, 3). The legend shows the mean."""
    label: str | None = None
    size: int = 1
    """The side length in pixels in an image. The window uses one size for all points."""


@dataclass(frozen=True, eq=False)
class Boxes:
    centers: np.ndarray
    """(K, 3)."""
    sizes: np.ndarray
    """(K, 3): length, width and height."""
    yaws: np.ndarray | float = 0.0
    """(K,) or one value: radians from the x axis to the length axis, counterclockwise."""
    color: Color = BLACK
    label: str | None = None

    def compute_bev_corners(self) -> np.ndarray:
        """Return the xy corners (K, 4, 2), counterclockwise from the front left."""
        local_x, local_y = self.sizes[:, :1] / 2 * [1, -1, -1, 1], self.sizes[:, 1:2] / 2 * [1, 1, -1, -1]
        yaws = np.reshape(self.yaws, (-1, 1))
        cos, sin = np.cos(yaws), np.sin(yaws)
        offsets = np.stack([cos * local_x - sin * local_y, sin * local_x + cos * local_y], axis=-1)
        return self.centers[:, None, :2] + offsets


@dataclass(frozen=True, eq=False)
class Arrows:
    origins: np.ndarray
    """(K, 3)."""
    vectors: np.ndarray
    """(K, 3), drawn to scale."""
    color: Color = BLACK
    label: str | None = None
    annotations: Sequence[str] = ()
    """A short text for each arrow. An image shows those that do not overlap; the window shows none."""


Layer = Points | Boxes | Arrows


@dataclass(frozen=True, eq=False)
class Panel:
    """One view of a scene. Layers are drawn in order, with boxes and arrows above all points."""

    title: str
    layers: Sequence[Layer]
    center: tuple[float, float] | None = None
    """Defaults to the origin if the points surround it, and otherwise to their median."""
    radius: float | None = None
    """Half the side length of the displayed square. The default includes most points and the arrows among them."""
    colormap: Colormap | None = None
    """Shown in the legend."""
    caption: str = ""
    """One short line of text, such as metrics."""
