"""The viewer's modes for a flow estimate."""

from collections.abc import Sequence

import numpy as np

from mink_core.errors import InputError
from mink_core.geometry.transforms import compute_rigid_flow
from mink_core.visualization import colors
from mink_core.visualization.colors import Color, ColorScale, ColorWheel
from mink_core.visualization.layers import Boxes, Layer, Panel, Points
from mink_core.visualization.sequence import Mode
from mink_flow.result import NO_OBJECT, RigidObject
from mink_flow.visualization.frame import FlowFrame, build_velocity_arrows

# The ranges are fixed, so that a color has the same value in every frame.
_VELOCITY_WHEEL, _FLOW_WHEEL = ColorWheel("Velocity (m/s)", 10), ColorWheel("Flow / dt (m/s)", 20)
_MAX_DISPLAYED_EPE_M = 0.3


def build_objects_panel(frame: FlowFrame) -> Panel:
    result, dynamic_objects = frame.result, frame.result.movers
    layers: list[Layer] = [
        _build_shaded_points(frame, result.object_id == NO_OBJECT),
        Points(frame.source[(result.object_id != NO_OBJECT) & ~result.dynamic], colors.BLUE, "static", size=2),
        Points(frame.source[result.dynamic], colors.ORANGE, "dynamic", size=2),
        _build_boxes(dynamic_objects, colors.VERMILION),
        build_velocity_arrows(result),
    ]
    ego_speed = np.linalg.norm(compute_rigid_flow(result.ego_motion, result.sensor)) / result.dt
    caption = (
        f"{len(dynamic_objects)} of {len(result.objects)} objects are dynamic. "
        f"Ego speed {ego_speed:.1f} m/s, dt {result.dt:.3g} s."
    )
    return frame.build_panel("Dynamic objects", layers, caption=caption)


def build_motion_panel(frame: FlowFrame) -> Panel:
    dynamic_mask = np.linalg.norm(frame.point_velocities, axis=1) > 0
    layers: list[Layer] = [
        _build_shaded_points(frame, ~dynamic_mask, "static"),
        Points(frame.source[dynamic_mask], _VELOCITY_WHEEL.map_to_colors(frame.point_velocities[dynamic_mask]), size=2),
        build_velocity_arrows(frame.result),
    ]
    return frame.build_panel("Flow without ego-motion", layers, _VELOCITY_WHEEL)


def build_flow_panel(frame: FlowFrame) -> Panel:
    point_colors = _FLOW_WHEEL.map_to_colors(frame.result.flow / frame.result.dt, frame.height_shading)
    return frame.build_panel(
        "Flow with ego-motion", _build_layers_with_objects_on_top(frame, point_colors), _FLOW_WHEEL
    )


def build_clusters_panel(frame: FlowFrame) -> Panel:
    result = frame.result
    object_mask = result.object_id != NO_OBJECT
    layers: list[Layer] = [
        _build_shaded_points(frame, ~object_mask),
        Points(frame.source[object_mask], colors.map_ids_to_colors(result.object_id[object_mask]), size=2),
        _build_boxes(result.objects, colors.SLATE, "cluster"),
        build_velocity_arrows(result),
    ]
    return frame.build_panel("Clusters", layers, caption=f"{len(result.objects)} rigid objects, colored by id.")


def build_foreground_panel(frame: FlowFrame) -> Panel:
    foreground_mask = frame.result.foreground > 0.5
    layers = [
        _build_shaded_points(frame, ~foreground_mask),
        Points(frame.source[foreground_mask], colors.VERMILION, "foreground", size=2),
    ]
    return frame.build_panel("Background and foreground", layers, caption="Movable objects, whether static or dynamic.")


def build_scans_panel(frame: FlowFrame) -> Panel:
    layers = [_build_target_points(frame), Points(frame.source, colors.VERMILION, "source")]
    return frame.build_panel("Source and target", layers, caption="Each scan is in its own coordinate frame.")


def build_warped_panel(frame: FlowFrame) -> Panel:
    warped_points = Points(frame.source + frame.result.flow, colors.NAVY, "source + flow")
    layers = [Points(frame.source, colors.SAND, "source"), _build_target_points(frame), warped_points]
    return frame.build_panel("Warped source", layers, caption="Correct flow aligns the source with the target.")


def build_error_panel(frame: FlowFrame) -> Panel:
    if not frame.has_ground_truth:
        raise InputError("This pair has no ground-truth flow.")
    return _build_epe_panel("End-point error", frame, frame.result.flow)


def build_iteration_panels(frame: FlowFrame) -> list[Panel]:
    iteration_count = len(frame.iteration_flows) - 1
    titles = ["Initial flow", *(f"Iteration {index + 1} of {iteration_count}" for index in range(iteration_count))]
    return [_build_epe_panel(title, frame, flow) for title, flow in zip(titles, frame.iteration_flows, strict=True)]


OBJECTS = Mode("objects", "dynamic objects", build_objects_panel)
MOTION = Mode("motion", "flow without ego-motion", build_motion_panel)
SCANS = Mode("scans", "source and target", build_scans_panel)
ERROR = Mode("error", "end-point error", build_error_panel)
ITERATIONS = Mode("iterations", "iterations", build_iteration_panels)
RESULT_MODES = (
    OBJECTS,
    MOTION,
    Mode("flow", "flow with ego-motion", build_flow_panel),
    Mode("clusters", "clusters and boxes", build_clusters_panel),
    Mode("foreground", "background, foreground", build_foreground_panel),
    SCANS,
    Mode("warped", "warped source", build_warped_panel),
)
"""The modes that require neither an estimator nor ground truth."""
ALL_MODES = (*RESULT_MODES, ITERATIONS, ERROR)


def _build_epe_panel(title: str, frame: FlowFrame, flow: np.ndarray) -> Panel:
    """Color the points by the EPE of `flow` (N, 3), against the last iteration if there is no ground truth."""
    if frame.has_ground_truth:
        reference_flow, scale_label = frame.ground_truth_flow, "EPE (m)"
    else:
        reference_flow, scale_label = frame.iteration_flows[-1], "Distance to the last iteration (m)"
    errors_m = np.linalg.norm(flow - reference_flow, axis=1)
    valid_mask = np.isfinite(errors_m)
    scale = ColorScale(scale_label, 0, _MAX_DISPLAYED_EPE_M)
    layers = _build_layers_with_objects_on_top(frame, scale.map_to_colors(errors_m), errors_m > scale.max_value / 3)
    if frame.has_ground_truth and not valid_mask.all():
        layers.append(Points(np.zeros((0, 3)), label="no ground truth"))  # A legend entry for the gray points.
    subsets = {"all points": valid_mask, "points predicted dynamic": valid_mask & frame.result.dynamic}
    means = ", ".join(f"{errors_m[mask].mean():.3f} m on {name}" for name, mask in subsets.items() if mask.any())
    return frame.build_panel(title, layers, scale, f"Mean {means}.")


def _build_layers_with_objects_on_top(
    frame: FlowFrame, point_colors: np.ndarray, highlight_mask: np.ndarray | bool = False
) -> list[Points]:
    """Put object points and `highlight_mask` (N,) in a second layer, so that trees do not occlude them from above."""
    top_mask = (frame.result.object_id != NO_OBJECT) | highlight_mask
    return [
        Points(frame.source[~top_mask], point_colors[~top_mask]),
        Points(frame.source[top_mask], point_colors[top_mask], size=2),
    ]


def _build_shaded_points(frame: FlowFrame, point_mask: np.ndarray, label: str = "background") -> Points:
    return Points(frame.source[point_mask], frame.height_shading[point_mask], label)


def _build_target_points(frame: FlowFrame) -> Points:
    if frame.target is None:
        raise InputError("This result does not contain its target scan.")
    return Points(frame.target, colors.SKY_BLUE, "target")


def _build_boxes(rigid_objects: Sequence[RigidObject], color: Color, label: str | None = None) -> Boxes:
    box_parameters = np.reshape([(*box.centre, *box.size, box.yaw) for box in rigid_objects], (-1, 7))
    return Boxes(box_parameters[:, :3], box_parameters[:, 3:6], box_parameters[:, 6], color, label)
