"""The interactive window. This is the only module that imports Open3D.

It uses Open3D's OpenGL visualizer, because the newer one requires Vulkan from version 0.20. The OpenGL visualizer
cannot draw text, so the sidebar is a textured quad in front of the camera.
"""

import logging
import os
import time
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import open3d as o3d

from mink_core.errors import InputError
from mink_core.visualization.camera import DEFAULT_ELEVATION_RAD, TOP_DOWN_ELEVATION_RAD, Camera
from mink_core.visualization.extent import ViewExtent
from mink_core.visualization.meshes import build_marker_mesh, build_point_cloud
from mink_core.visualization.player import Player
from mink_core.visualization.rendering import write_png
from mink_core.visualization.sequence import FrameSequence, Mode
from mink_core.visualization.sidebar import SIDEBAR_WIDTH_PX, render_sidebar

_WINDOW_WIDTH_PX, _WINDOW_HEIGHT_PX = 1400, 800
_IDLE_SLEEP_S = 0.01
_EDGE_HALF_WIDTH_PER_RADIUS = 0.0011
_MIN_POINT_SIZE_PX, _MAX_POINT_SIZE_PX = 1, 10

# GLFW key codes.
_ESCAPE, _RIGHT, _LEFT, _DOWN, _UP, _PAGE_UP, _PAGE_DOWN, _HOME, _END = 256, *range(262, 270)
_KEYPAD_0, _KEYPAD_MINUS, _KEYPAD_PLUS = 320, 333, 334
# GLFW names keys by their US positions; "]" and "/" are "+" and "-" on a German keyboard.
_PLUS_KEYS, _MINUS_KEYS = (ord("="), ord("]"), _KEYPAD_PLUS), (ord("-"), ord("/"), _KEYPAD_MINUS)

_logger = logging.getLogger(__name__)


def open_window(sequence: FrameSequence, mode: Mode, frame_index: int) -> None:
    """Display `sequence`, starting at `frame_index` in `mode`, and block until the window is closed."""
    if len(sequence) == 1:
        sequence.load_frame(0)  # If the only frame is unreadable, raise instead of opening an empty window.
    Window(Player(sequence, mode, frame_index)).run_event_loop()


def open_hidden_window() -> None:
    """Create and destroy an invisible window, to test the display and the OpenGL driver."""
    _create_visualizer("", visible=False).destroy_window()


def _create_visualizer(title: str, visible: bool = True) -> Any:
    os.environ["XDG_SESSION_TYPE"] = "x11"  # On Wayland, Open3D works only through XWayland.
    visualizer = o3d.visualization.VisualizerWithKeyCallback()
    if not visualizer.create_window(title, _WINDOW_WIDTH_PX, _WINDOW_HEIGHT_PX, visible=visible):
        raise InputError("Open3D could not create a window: render to a file with `view --save picture.png`.")
    o3d.utility.set_verbosity_level(o3d.utility.VerbosityLevel.Error)
    return visualizer


def _create_mesh(vertices: np.ndarray, triangles: np.ndarray) -> Any:
    return o3d.geometry.TriangleMesh(
        o3d.utility.Vector3dVector(vertices), o3d.utility.Vector3iVector(triangles.astype(np.int32))
    )


def _create_textured_quad(pixels: np.ndarray) -> Any:
    """Return a quad with the uint8 texture `pixels` (H, W, 3). The caller sets its four vertices."""
    triangles = np.array([[0, 1, 2], [0, 2, 3]])
    quad = _create_mesh(np.zeros((4, 3)), triangles)
    quad.triangle_uvs = o3d.utility.Vector2dVector(np.array([[0.0, 0], [0, 1], [1, 1], [1, 0]])[triangles.ravel()])
    quad.triangle_material_ids = o3d.utility.IntVector([0, 0])
    # The alpha channel aligns each row to 4 bytes, as OpenGL requires.
    quad.textures = [o3d.geometry.Image(np.pad(pixels, ((0, 0), (0, 0), (0, 1)), constant_values=255).data)]
    return quad


class Window:
    """An Open3D visualizer that displays the current panel of a `Player` and handles the keyboard."""

    def __init__(self, player: Player) -> None:
        self.player, self.panel = player, player.build_panel()
        self.extent: ViewExtent | None = None
        self.show_help, self.status_message, self.screenshot_requested = True, "", False
        self.color_wheel_angle = 0.0
        # The states at the last sidebar update, to detect changes.
        self.sidebar_state: tuple[Any, ...] = ()
        self.camera_state: tuple[Any, ...] = ()
        self.visualizer = _create_visualizer(player.sequence.title)
        self.render_options = self.visualizer.get_render_option()
        self.render_options.point_size, self.render_options.mesh_show_back_face = 2, True
        self.geometries: dict[str, Any] = {}
        self.camera = self._create_camera(1.0)
        self._bind_keys()
        self._update_scene()

    def run_event_loop(self) -> None:
        player, displayed_position, next_frame_time = self.player, self.player.position, 0.0
        try:
            while self.visualizer.poll_events():
                if player.is_playing and time.monotonic() >= next_frame_time:
                    player.advance_frame()
                    next_frame_time = time.monotonic() + player.sequence.period_s
                if displayed_position != player.position:
                    self.panel, self.status_message = player.build_panel(), ""
                    displayed_position = player.position
                    self._update_scene()
                if self.screenshot_requested:
                    self._save_screenshot()
                if not self._update_sidebar():
                    time.sleep(_IDLE_SLEEP_S)
        finally:
            self.visualizer.destroy_window()

    def _bind_keys(self) -> None:
        player, frame_count = self.player, len(self.player.sequence)
        actions: dict[int, Callable[[], object]] = {
            _RIGHT: partial(player.seek_frame, 1),
            _LEFT: partial(player.seek_frame, -1),
            _PAGE_DOWN: partial(player.seek_frame, 10),
            _PAGE_UP: partial(player.seek_frame, -10),
            _END: partial(player.seek_frame, frame_count),
            _HOME: partial(player.seek_frame, -frame_count),
            _UP: partial(player.seek_step, 1),
            _DOWN: partial(player.seek_step, -1),
            ord(" "): player.toggle_playback,
            ord("R"): partial(self._reset_view, DEFAULT_ELEVATION_RAD),
            ord("T"): partial(self._reset_view, TOP_DOWN_ELEVATION_RAD),
            ord("S"): lambda: setattr(self, "screenshot_requested", True),
            ord("H"): lambda: setattr(self, "show_help", not self.show_help),
            ord("Q"): self.visualizer.close,
            _ESCAPE: self.visualizer.close,
            **dict.fromkeys(_PLUS_KEYS, partial(self._change_point_size, 1)),
            **dict.fromkeys(_MINUS_KEYS, partial(self._change_point_size, -1)),
        }
        for number, mode in enumerate(player.sequence.modes, 1):
            actions[ord("0") + number] = actions[_KEYPAD_0 + number] = partial(player.select_mode, mode)

        def handle_key(key: int, _visualizer: object) -> bool:
            if key in actions:
                actions[key]()
            return False  # True would make Open3D upload all geometry again.

        # Register every printable key, to disable Open3D's default bindings, which write files and recolor points.
        for key in {*actions, *range(ord(" "), ord("`"))}:
            self.visualizer.register_key_callback(key, partial(handle_key, key))

    def _create_camera(self, radius: float) -> Camera:
        """Clear the scene and fix its bounding box, which scales mouse input and which distant points would inflate."""
        bounding_box = o3d.geometry.AxisAlignedBoundingBox([-radius] * 3, [radius] * 3)
        self.visualizer.clear_geometries()
        self.geometries.clear()
        self.visualizer.add_geometry(bounding_box)
        self.visualizer.remove_geometry(bounding_box, reset_bounding_box=False)
        return Camera(self.visualizer.get_view_control(), radius)

    def _update_scene(self) -> None:
        if self.panel.layers and self.extent:
            self.extent = self.extent.follow_scene([self.panel])
        elif self.panel.layers:
            self.extent = ViewExtent.from_panels([self.panel])
            self.camera = self._create_camera(self.extent.radius)
            self._reset_view(DEFAULT_ELEVATION_RAD)
        origin = self.extent.origin if self.extent else np.zeros(3)
        cloud = o3d.geometry.PointCloud()
        cloud.points, cloud.colors = map(o3d.utility.Vector3dVector, build_point_cloud(self.panel, origin))
        half_width_m = _EDGE_HALF_WIDTH_PER_RADIUS * self.camera.radius
        vertices, colors, triangles = build_marker_mesh(self.panel, origin, half_width_m)
        markers = _create_mesh(vertices, triangles)
        markers.vertex_colors = o3d.utility.Vector3dVector(colors)
        self._replace_geometry("cloud", cloud)
        self._replace_geometry("markers", markers)

    def _update_sidebar(self) -> bool:
        """Render and position the sidebar as needed, and return whether its content or the camera had changed."""
        camera, player = self.camera, self.player
        camera.remove_roll()
        camera_state = camera.read_parameters()
        # Rendering the sidebar takes longer than a frame, so the color wheel rotates only when the camera is at rest.
        if camera_state == self.camera_state:
            self.color_wheel_angle = round(camera.x_axis_angle, 2)
        sidebar_arguments = self.status_message, self.color_wheel_angle, self.show_help, self._pixel_ratio
        sidebar_state = player.position, player.is_playing, sidebar_arguments
        if (sidebar_state, camera_state) == (self.sidebar_state, self.camera_state):
            return False
        if sidebar_state != self.sidebar_state:
            pixels = render_sidebar(player, self.panel, *sidebar_arguments)
            self._replace_geometry("sidebar", _create_textured_quad(pixels))
            self.sidebar_size_px = np.array(pixels.shape[1::-1])
        size_px = self.sidebar_size_px * min(1, camera.height / self.sidebar_size_px[1])
        self.geometries["sidebar"].vertices = o3d.utility.Vector3dVector(camera.unproject_overlay(*size_px))
        self.visualizer.update_geometry(self.geometries["sidebar"])
        self.sidebar_state, self.camera_state = sidebar_state, camera_state
        return True

    @property
    def _pixel_ratio(self) -> int:
        """The sidebar's scale factor, which exceeds 1 in a high-resolution window."""
        return max(1, self.camera.height // _WINDOW_HEIGHT_PX)

    def _replace_geometry(self, name: str, geometry: Any) -> None:
        if name in self.geometries:
            self.visualizer.remove_geometry(self.geometries[name], reset_bounding_box=False)
        self.geometries[name] = geometry
        self.visualizer.add_geometry(geometry, reset_bounding_box=False)

    def _reset_view(self, elevation_rad: float) -> None:
        self.camera.reset_view(elevation_rad, SIDEBAR_WIDTH_PX * self._pixel_ratio)

    def _change_point_size(self, increment_px: int) -> None:
        point_size = self.render_options.point_size + increment_px
        self.render_options.point_size = min(max(point_size, _MIN_POINT_SIZE_PX), _MAX_POINT_SIZE_PX)
        self.visualizer.update_renderer()

    def _save_screenshot(self) -> None:
        """Write the window's content to the first unused `screenshot-NNN.png` in the working directory."""
        self.status_message = ""
        self._update_sidebar()
        pixels = np.rint(np.asarray(self.visualizer.capture_screen_float_buffer(do_render=True)) * 255)
        path = next(path for number in count(1) if not (path := Path(f"screenshot-{number:03d}.png")).exists())
        try:
            write_png(pixels.astype(np.uint8), path)
            self.status_message = f"Wrote {path}"
        except OSError as error:
            self.status_message = f"Could not write {path}: {error.strerror}."
        _logger.info(self.status_message)
        self.screenshot_requested = False
