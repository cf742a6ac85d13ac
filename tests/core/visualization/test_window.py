"""Tests of the Open3D window under Xvfb, with input from xdotool. Run as a script, this file opens the window."""

import subprocess
import sys
import time

import numpy as np
import pytest
from matplotlib.image import imread

from mink_core.errors import InputError
from mink_core.visualization.colors import BLUE, GREEN, ORANGE, PURPLE, VERMILION
from mink_core.visualization.layers import Arrows, Boxes, Panel, Points
from mink_core.visualization.options import ViewOptions
from mink_core.visualization.sequence import FrameSequence, Mode
from mink_core.visualization.sidebar import SIDEBAR_WIDTH_PX

WINDOW_TITLE = "test-window"
MAP_OFFSET = np.array([600_000.0, 5_400_000, 300])
# At this offset float32 has a resolution of 0.5 m, which would merge most points of this 0.15 m grid.
GROUND_POINTS = MAP_OFFSET + np.pad(np.mgrid[-3:3:0.15, -3:3:0.15].reshape(2, -1).T, ((0, 0), (0, 1)))
FRAME_COLORS = [BLUE, None, ORANGE]


def load_frame(index):
    if FRAME_COLORS[index] is None:
        raise InputError("1.bin is empty.")
    return FRAME_COLORS[index]


def build_ground_panel(color):
    return Panel("Ground", [Points(GROUND_POINTS, color, "ground")])


def build_marker_panels(_color):
    box = Boxes(MAP_OFFSET[None], np.full((1, 3), 2), color=GREEN)
    arrow = Arrows(MAP_OFFSET[None], np.array([[2, 0, 1]]), PURPLE)
    return [Panel("Box", [Points(GROUND_POINTS), box]), Panel("Arrow", [Points(GROUND_POINTS), arrow])]


def run_xdotool(*arguments):
    return subprocess.check_output(["xdotool", *map(str, arguments)], text=True, timeout=120).strip()


def match_color(image, color):
    return np.abs(image - color).max(axis=2) < 0.02


@pytest.fixture
def viewer_process(start_xvfb, tmp_path):
    start_xvfb()
    with subprocess.Popen([sys.executable, __file__], cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        try:
            window_id = run_xdotool("search", "--sync", "--onlyvisible", "--name", f"^{WINDOW_TITLE}$")
            run_xdotool("windowfocus", "--sync", window_id, "mousemove", 900, 500)
            yield process
        finally:
            process.kill()


def test_window_input_changes_mode_frame_and_camera(viewer_process, tmp_path):
    def capture_after_keys(*keys):
        """Press `keys`, take a screenshot, and return its sidebar and scene regions."""
        path = tmp_path / f"screenshot-{len(list(tmp_path.glob('*.png'))) + 1:03d}.png"
        run_xdotool("key", *keys, "s")
        for _ in range(1200):
            if path.exists() or viewer_process.poll() is not None:
                break
            time.sleep(0.05)
        return np.hsplit(imread(path)[..., :3], [SIDEBAR_WIDTH_PX + 2])

    # Open3D's default bindings for these two keys would write files.
    initial_sidebar, initial_scene = capture_after_keys("d", "o")
    initial_mask = match_color(initial_scene, BLUE)
    assert initial_mask.sum() > 2 * len(GROUND_POINTS)
    assert np.ptp(initial_mask.nonzero()[1]) > initial_scene.shape[1] / 2
    assert match_color(initial_sidebar, BLUE).any()

    top_view_mask = match_color(capture_after_keys("t")[1], BLUE)
    assert (top_view_mask != initial_mask).sum() > len(GROUND_POINTS)
    error_sidebar, empty_scene = capture_after_keys("Right")
    assert match_color(error_sidebar, VERMILION).any()
    assert (empty_scene == 1).all()
    np.testing.assert_array_equal(match_color(capture_after_keys("Right")[1], ORANGE), top_view_mask)

    step_scenes = capture_after_keys("2")[1], capture_after_keys("Up")[1]
    assert [match_color(scene, color).any() for scene in step_scenes for color in (GREEN, PURPLE)] == [1, 0, 0, 1]

    capture_after_keys("1", "Home", "r")
    for mouse_action in (("mousedown", 1), ("mousemove", 1000, 450), ("mouseup", 1)):
        run_xdotool(*mouse_action)
        # The screenshot also synchronizes: Open3D reads the pointer position only when it handles the event.
        rotated_sidebar, rotated_scene = capture_after_keys()
    assert (rotated_scene != initial_scene).any()
    assert np.abs(rotated_sidebar - initial_sidebar)[:250].mean() < 0.01

    sidebar_without_help, reset_scene = capture_after_keys("r", "h")
    np.testing.assert_array_equal(reset_scene, initial_scene)
    assert (sidebar_without_help < 1).sum() < (initial_sidebar < 1).sum() / 2

    run_xdotool("key", "space")
    warnings = (line for line in viewer_process.stderr if "1.bin is empty" in line)
    assert all(next(warnings) for _ in range(3))  # One from the key press above, then one per playback loop.
    run_xdotool("key", "q")
    assert viewer_process.wait(60) == 0
    assert {path.suffix for path in tmp_path.iterdir()} == {".png"}


if __name__ == "__main__":
    modes = [Mode("ground", "ground", build_ground_panel), Mode("markers", "markers", build_marker_panels)]
    ViewOptions().display_sequence(FrameSequence(WINDOW_TITLE, ["0", "1", "2"], load_frame, modes))
