"""Color differences in CIELAB under dichromacy, simulated as by Machado, Oliveira and Fernandes (2009)."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist

from mink_core.visualization.colors import GRAY, ColorScale, ColorWheel
from mink_seg.labels.label_map import LabelMap
from mink_seg.visualization.modes import build_class_color_table

VISION_MATRICES = {
    "normal": np.eye(3),
    "protan": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deutan": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritan": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}
XYZ_FROM_RGB = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])


@pytest.fixture(params=VISION_MATRICES)
def simulate_vision(request):
    """Return a function from sRGB colors (N, 3) to the CIELAB colors (N, 3) perceived with one type of vision."""

    def convert_to_perceived_lab(colors):
        srgb = np.array(colors)
        linear_rgb = np.where(srgb > 0.04045, ((srgb + 0.055) / 1.055) ** 2.4, srgb / 12.92)
        perceived_rgb = (linear_rgb @ np.transpose(VISION_MATRICES[request.param])).clip(0, 1)
        xyz = perceived_rgb @ XYZ_FROM_RGB.T / XYZ_FROM_RGB.sum(axis=1)
        x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116).T
        return np.column_stack([116 * y - 16, 500 * (x - y), 200 * (y - z)])

    return convert_to_perceived_lab


@pytest.mark.parametrize("label_map", ["semantickitti19", "nuscenes13"])
def test_class_colors_are_distinguishable(simulate_vision, label_map):
    assert pdist(simulate_vision(build_class_color_table(LabelMap.load(label_map).names).palette)).min() > 10


def test_color_wheel_directions_are_distinguishable(simulate_vision):
    angles = np.radians(np.arange(0, 360, 45))
    saturated_colors = ColorWheel("", 1).map_to_colors(np.column_stack([np.cos(angles), np.sin(angles)]))
    assert pdist(simulate_vision([*saturated_colors, GRAY])).min() > 15


def test_color_scale_lightness_decreases_monotonically(simulate_vision):
    lightness = simulate_vision(ColorScale("", 0, 1).map_to_colors(np.linspace(0, 1, 11)))[:, 0]
    assert (np.diff(lightness) < -3).all()


def test_build_class_color_table_keeps_known_colors_and_assigns_unused_ones():
    table = build_class_color_table(["kiosk", "pedestrian", "person", "car"])
    assert table.palette[3] == build_class_color_table(["car", "road"]).palette[0]
    assert len(set(table.palette)) == 5
    assert len(build_class_color_table(list(map(str, range(40)))).palette) == 41
