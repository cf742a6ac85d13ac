import weakref

import numpy as np
import pytest
from PIL import Image, ImageSequence

from mink_core.errors import InputError
from mink_core.visualization.colors import BLUE
from mink_core.visualization.extent import ViewExtent
from mink_core.visualization.layers import Panel, Points
from mink_core.visualization.options import ViewOptions
from mink_core.visualization.player import Player
from mink_core.visualization.sequence import FrameSequence, Mode
from mink_core.visualization.shading import compute_height_shading

BACKGROUND_POINTS = np.random.default_rng(0).uniform(-10, 10, (500, 3))


def build_marker_panel(position):
    return Panel("", [Points(BACKGROUND_POINTS), Points(position, BLUE, size=5)])


def raise_input_error(_frame):
    raise InputError("There is no ground truth.")


MARKER_MODE = Mode("marker", "marker", build_marker_panel)
STEPS_MODE = Mode("steps", "steps", lambda position: [build_marker_panel(position * scale) for scale in (1, 2, 3)])
FAILING_MODE = Mode("error", "error", raise_input_error)


def create_sequence(frame_count, unreadable_indices=()):
    """Return a sequence whose frame i is a marker position (1, 3) with x = i + 1."""

    def load_frame(index):
        if index in unreadable_indices:
            raise InputError(f"{index}.bin is empty.")
        return np.array([[index + 1.0, 1, 0]])

    names = list(map(str, range(frame_count)))
    return FrameSequence("", names, load_frame, [MARKER_MODE, STEPS_MODE, FAILING_MODE], period_s=0.2)


def read_marker_columns(gif_path):
    """Return the marker's mean pixel column in each frame of the GIF."""
    with Image.open(gif_path) as gif:
        images = [np.array(frame.convert("RGB")) / 255 for frame in ImageSequence.Iterator(gif)]
    return [(np.abs(image - BLUE).max(axis=2) < 0.05).nonzero()[1].mean() for image in images]


def test_save_gif_keeps_extent_and_skips_unreadable_frame(tmp_path, caplog):
    options = ViewOptions(tmp_path / "a.gif", frame=2, count=4, center=(0, 0), radius=10)
    options.display_sequence(create_sequence(9, unreadable_indices=[2]))
    assert np.diff(read_marker_columns(tmp_path / "a.gif")) == pytest.approx([80, 40])
    assert "2.bin is empty" in caplog.text
    with Image.open(tmp_path / "a.gif") as gif:
        assert (gif.info["duration"], gif.info["loop"]) == (200, 0)


def test_save_gif_animates_steps_of_single_frame(tmp_path):
    ViewOptions(tmp_path / "a.gif", ["steps"], radius=10).display_sequence(create_sequence(1))
    assert np.diff(read_marker_columns(tmp_path / "a.gif")) == pytest.approx([40, 40])


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"save": "a.gif", "modes": ["error"]}, "None of the 3 frames"),
        ({"modes": ["error"]}, "no ground truth"),
        ({"modes": ["marker,markers"]}, "no mode 'markers'.*marker, steps, error"),
        ({"frame": 4}, "the last is 3"),
        ({"radius": float("nan")}, "--radius"),
        ({"save": "a.jpg"}, r"a\.jpg"),
    ],
)
def test_display_sequence_rejects_invalid_options_without_writing_file(tmp_path, options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        ViewOptions(**options | {"save": tmp_path / options.get("save", "a.png")}).display_sequence(create_sequence(3))
    assert not list(tmp_path.iterdir())


def test_frame_sequence_loads_lazily_and_bounds_its_cache():
    sequence = create_sequence(10_000)
    frame_references = [weakref.ref(sequence.load_frame(index)) for index in range(50)]
    assert sum(reference() is not None for reference in frame_references) <= 4


def test_player_clamps_seek_and_wraps_frames_and_steps():
    player = Player(create_sequence(3), MARKER_MODE)
    player.seek_frame(10)
    assert player.frame_index == 2
    player.advance_frame()
    assert player.frame_index == 0
    marker_x_values = []
    for _ in range(4):
        player.select_mode(STEPS_MODE)
        marker_x_values.append(player.build_panel().layers[1].positions[0, 0])
    assert marker_x_values == [1, 2, 3, 1]


def test_follow_scene_recenters_only_after_large_displacement():
    def build_panels(offset_x):
        return [Panel("", [Points(BACKGROUND_POINTS + np.array([5e6 + offset_x, 0, 0]))])]

    extent = ViewExtent.from_panels(build_panels(0))
    assert extent.follow_scene(build_panels(1)) == extent
    assert extent.follow_scene(build_panels(100)).center[0] == pytest.approx(extent.center[0] + 100)


def test_compute_height_shading_darkens_points_above_ground():
    ground_points = BACKGROUND_POINTS * (1, 1, 0)
    colors = compute_height_shading(np.vstack([ground_points, [[0, 0, 2], [np.nan, 0, 0], [1e9, 0, 0]]]) + 5e6)
    assert colors[len(ground_points)].max() < colors[: len(ground_points)].min()
    assert np.isfinite(colors).all()
