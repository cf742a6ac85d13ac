"""The window's camera, a wrapper of Open3D's `ViewControl`."""

from typing import Any

import numpy as np

DEFAULT_ELEVATION_RAD, TOP_DOWN_ELEVATION_RAD = np.radians(38), np.radians(90)
_NEAR_PLANE_PER_RADIUS, _FAR_PLANE_PER_RADIUS = 0.004, 60.0


class Camera:
    """A camera for a scene that is centered on the origin, with Open3D's bounding box set to +/- `radius` meters."""

    def __init__(self, view_control: Any, radius: float) -> None:
        self.view_control, self.radius = view_control, radius
        view_control.set_constant_z_near(_NEAR_PLANE_PER_RADIUS * radius)
        view_control.set_constant_z_far(_FAR_PLANE_PER_RADIUS * radius)
        view_control.change_field_of_view(-4)  # Steps of 5 degrees from 60; 40 degrees has less perspective distortion.
        self.read_parameters()

    def read_parameters(self) -> tuple[Any, ...]:
        """Update the intrinsics and extrinsics from Open3D, and return a key that changes whenever they do."""
        pinhole = self.view_control.convert_to_pinhole_camera_parameters()
        self.camera_from_scene = np.array(pinhole.extrinsic)
        self.width, self.height = pinhole.intrinsic.width, pinhole.intrinsic.height
        self.focal_length = pinhole.intrinsic.get_focal_length()[1]
        return self.width, self.height, self.camera_from_scene.round(6).tobytes()

    @property
    def x_axis_angle(self) -> float:
        """The screen direction of the scene's x axis without foreshortening: radians, counterclockwise from right."""
        right = self.camera_from_scene[0]
        return -float(np.arctan2(right[1], right[0]))

    def reset_view(self, elevation_rad: float, sidebar_width_px: float) -> None:
        """Look down at `elevation_rad` with x to the right, and center the origin in the area beside the sidebar."""
        zoom = 0.34 + 0.16 * np.sin(elevation_rad) ** 4
        meters_per_pixel = 4 * zoom * self.radius / max(self.height, 1)
        self.view_control.set_lookat([-sidebar_width_px / 2 * meters_per_pixel, 0, 0])
        self.view_control.set_front([0, -np.cos(elevation_rad), np.sin(elevation_rad)])
        self.view_control.set_up([0, np.sin(elevation_rad), np.cos(elevation_rad)])
        self.view_control.set_zoom(zoom)

    def remove_roll(self) -> None:
        """Keep the horizon level, which Open3D's trackball control does not do."""
        self.read_parameters()
        right, down, forward = self.camera_from_scene[:3, :3]
        if abs(right[2]) > 1e-4 and down[2] < 0 and abs(forward[2]) < 0.98:
            # Open3D reports skewed extrinsics unless `up` is orthogonal to `forward`.
            up = [0, 0, 1] - forward[2] * forward
            self.view_control.set_up(up / np.linalg.norm(up))

    def unproject_overlay(self, width_px: float, height_px: float) -> np.ndarray:
        """Return the scene-frame corners (4, 3) of a rectangle at the top left of the screen, by the near plane."""
        pixels = np.array([[0, 0], [0, height_px], [width_px, height_px], [width_px, 0]])
        rays = np.column_stack([(pixels - [self.width / 2, self.height / 2]) / self.focal_length, np.ones(4)])
        camera_corners = rays * (4 * _NEAR_PLANE_PER_RADIUS * self.radius)
        return (camera_corners - self.camera_from_scene[:3, 3]) @ self.camera_from_scene[:3, :3]
