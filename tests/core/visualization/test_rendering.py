import subprocess
import sys

import numpy as np
import pytest
from matplotlib.image import imread

from mink_core.errors import InputError
from mink_core.visualization.colors import BLUE, GRAY, GREEN, ORANGE, ColorScale, map_ids_to_colors
from mink_core.visualization.layers import Arrows, Boxes, Panel, Points
from mink_core.visualization.rendering import save_panels

ORIGIN = np.zeros((1, 3))
PIXELS_PER_METER = 40  # For radius=10.


@pytest.fixture
def render_image(tmp_path):
    def save_and_read_png(*panels):
        save_panels(panels, tmp_path / "picture.png")
        return imread(tmp_path / "picture.png")[..., :3]

    return save_and_read_png


def find_pixels(image, color):
    """Return the (x, y) coordinates (N, 2) of the pixels with `color`, with y up."""
    return np.argwhere(np.abs(image[::-1] - color).max(axis=2) < 0.01)[:, ::-1]


def measure_pixel_extent(image, color):
    """Return the width and the height of the bounding box of the pixels with `color`."""
    return np.ptp(find_pixels(image, color), axis=0)


def test_save_panels_draws_points_to_scale_with_x_right_and_y_up(render_image):
    layers = [Points(ORIGIN, BLUE, size=3), Points(np.array([[5.0, 2, 0], [50, 0, 0], [-50, 0, 0]]), ORANGE, size=3)]
    image = render_image(Panel("", layers, radius=10))
    blue_pixels, orange_pixels = find_pixels(image, BLUE), find_pixels(image, ORANGE)
    assert len(blue_pixels) == len(orange_pixels) == 9
    assert (orange_pixels - blue_pixels).mean(axis=0) / PIXELS_PER_METER == pytest.approx([5, 2], abs=0.03)


def test_save_panels_draws_highest_point_of_each_pixel(render_image):
    image = render_image(Panel("", [Points(np.array([[0, 0, 2.0], [0, 0, 1]]), np.array([BLUE, ORANGE]))]))
    assert (len(find_pixels(image, BLUE)), len(find_pixels(image, ORANGE))) == (1, 0)


def test_save_panels_draws_boxes_and_arrows_to_scale(render_image):
    box = Boxes(ORIGIN, np.array([[4.0, 2, 1]]), np.array([np.pi / 2]), BLUE)
    image = render_image(Panel("", [box, Arrows(ORIGIN, np.array([[6.0, 0, 0]]), GREEN)], radius=10))
    assert measure_pixel_extent(image, BLUE) / PIXELS_PER_METER == pytest.approx([2, 4], abs=0.1)
    assert measure_pixel_extent(image, GREEN)[0] / PIXELS_PER_METER == pytest.approx(6, abs=0.15)


def test_compute_bev_corners_rotates_counterclockwise_for_positive_yaw():
    corners = Boxes(ORIGIN, np.array([[2.0, 0, 0]]), np.pi / 6).compute_bev_corners()
    assert corners[0, 0] == pytest.approx([np.sqrt(3) / 2, 0.5])


def test_default_extent_ignores_outliers_and_non_finite_points(render_image):
    points = np.random.default_rng(0).uniform(-10, 10, (1000, 3))
    points[:3] = [[900, 0, 0], [np.nan, 0, 0], [0, np.inf, 0]]
    assert measure_pixel_extent(render_image(Panel("", [Points(points, BLUE)])), BLUE).min() > 700


def test_save_panels_draws_legend_for_empty_layers(render_image):
    empty = np.zeros((0, 3))
    layers = [Points(empty, BLUE, "a"), Points(empty, empty, "b"), Boxes(empty, empty, label="c"), Arrows(empty, empty)]
    image = render_image(Panel("empty", layers, colormap=ColorScale("m", 0, 1)), *[Panel("", [])] * 3)
    assert len(find_pixels(image, BLUE)) > 20
    assert image.shape[0] == pytest.approx(image.shape[1], rel=0.2)


def test_colormaps_map_negative_ids_and_nan_to_gray():
    np.testing.assert_allclose(map_ids_to_colors(np.array([-1, 0, 7])), [GRAY, BLUE, ORANGE])
    nan_color, min_color, max_color, clipped_color = ColorScale("m", 0, 1).map_to_colors(np.array([np.nan, 0, 1, 5]))
    np.testing.assert_allclose([nan_color, clipped_color], [GRAY, max_color])
    assert min_color.sum() > max_color.sum()


def test_save_panels_is_invariant_to_map_coordinate_offset(render_image):
    points, map_offset = np.random.default_rng(0).uniform(-10, 10, (1000, 3)), np.array([600_000, 5_400_000, 300])

    def render_with_offset(offset):
        layers = [Points(points + offset, BLUE), Boxes(ORIGIN + offset, np.full((1, 3), 4.0))]
        return render_image(Panel("", layers, tuple(offset[:2]), 10))

    assert (render_with_offset(np.zeros(3)) != render_with_offset(map_offset)).mean() < 1e-4
    assert measure_pixel_extent(render_image(Panel("", [Points(points + map_offset, BLUE)])), BLUE).min() > 700


def test_save_panels_rejects_non_png_suffix(tmp_path):
    with pytest.raises(InputError, match=r"picture\.jpg"):
        save_panels([Panel("", [])], tmp_path / "picture.jpg")


def test_save_panels_does_not_import_pyplot_open3d_or_torch(tmp_path):
    script = (
        "import sys; from mink_core.visualization.rendering import Panel, save_panels;"
        "save_panels([Panel('', [])], 'a.png');"
        "print({'matplotlib.pyplot', 'open3d', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "set()\n"
