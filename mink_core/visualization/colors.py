"""Colors for a white background that stay distinct under color vision deficiency. All are RGB in [0, 1]."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize, to_rgb

Color = tuple[float, float, float]

# The Okabe-Ito palette, except its yellow, which has low contrast on white.
BLUE = to_rgb("#0072B2")
ORANGE = to_rgb("#E69F00")
GREEN = to_rgb("#009E73")
VERMILION = to_rgb("#D55E00")
SKY_BLUE = to_rgb("#56B4E9")
PURPLE = to_rgb("#CC79A7")
BLACK = to_rgb("#000000")

GRAY = to_rgb("#B4B4B4")
SLATE = to_rgb("#555B66")
NAVY = to_rgb("#182486")
SAND = to_rgb("#F2C9A0")

CATEGORIES = (BLUE, ORANGE, GREEN, VERMILION, SKY_BLUE, PURPLE)

_SEQUENTIAL_COLORS = ("#8FCBF0", "#AC72D0", "#9C1035", "#38000D")
# Red-green dichromats perceive only lightness and the blue-yellow axis, so these form one cycle in that plane.
_CYCLIC_COLORS = np.array(
    [to_rgb(code) for code in ("#DB5500", "#E7B618", "#79AA79", "#18AAFF", "#1855CE", "#311879", "#610C31", "#9E180C")]
)


def map_ids_to_colors(ids: np.ndarray) -> np.ndarray:
    """Return colors (N, 3) for integer `ids` (N,). The palette repeats after six ids; negative ids are gray."""
    return np.array([*CATEGORIES, GRAY])[np.where(ids < 0, -1, ids % len(CATEGORIES))]


@dataclass(frozen=True)
class ColorScale:
    """A sequential colormap, from light at `min_value` to dark at `max_value`. Its legend is a color bar."""

    label: str
    min_value: float
    max_value: float

    def map_to_colors(self, values: np.ndarray) -> np.ndarray:
        """Return colors (N, 3) for `values` (N,), which are clipped to the range. NaN is gray."""
        return self.create_mappable().to_rgba(values)[:, :3]

    def create_mappable(self) -> ScalarMappable:
        colormap = LinearSegmentedColormap.from_list("light to dark", _SEQUENTIAL_COLORS)
        return ScalarMappable(Normalize(self.min_value, self.max_value), colormap.with_extremes(bad=GRAY))


@dataclass(frozen=True)
class ColorWheel:
    """A colormap for xy vectors: hue encodes direction, and saturation encodes magnitude up to `max_magnitude`."""

    label: str
    max_magnitude: float

    def map_to_colors(self, vectors: np.ndarray, zero_color: Color | np.ndarray = GRAY) -> np.ndarray:
        """Return colors (N, 3) for `vectors` (N, 2 or 3). Zero and NaN vectors get `zero_color`, (3,) or (N, 3)."""
        x, y = np.nan_to_num(vectors[:, :2], posinf=0, neginf=0).T
        phases, knots = np.arctan2(y, x) / (2 * np.pi), np.arange(len(_CYCLIC_COLORS)) / len(_CYCLIC_COLORS)
        hues = np.stack([np.interp(phases, knots, channel, period=1) for channel in _CYCLIC_COLORS.T], axis=1)
        # The square root keeps pedestrian speeds visible on a scale that covers vehicle speeds.
        saturation = np.sqrt(np.minimum(np.hypot(x, y) / self.max_magnitude, 1))[:, None]
        return saturation * hues + (1 - saturation) * np.asarray(zero_color)


@dataclass(frozen=True)
class ColorTable:
    """A categorical colormap. Its legend lists every name."""

    names: Sequence[str]
    palette: Sequence[Color]

    def map_to_colors(self, indices: np.ndarray) -> np.ndarray:
        """Return colors (N, 3) for `indices` (N,) into `names`. Index -1 selects the last color."""
        return np.array(self.palette)[indices]


Colormap = ColorScale | ColorWheel | ColorTable
