"""Conversion of a panel's layers to 3D geometry, relative to a nearby origin because OpenGL uses float32.

Box edges and arrows are meshes of square tubes, because OpenGL draws lines only one pixel wide.
"""

import numpy as np

from mink_core.visualization.layers import Arrows, Boxes, Panel, Points

# Boxes and tubes both have 8 vertices: 0 to 3 around one end, and 4 to 7 around the other.
_VERTICES_PER_TUBE = 8
_BOX_EDGES = np.array([edge for i in range(4) for edge in ((i, (i + 1) % 4), (i + 4, (i + 1) % 4 + 4), (i, i + 4))])
_TUBE_TRIANGLES = np.array(
    [face for i in range(4) for face in ((i, (i + 1) % 4, i + 4), ((i + 1) % 4, (i + 1) % 4 + 4, i + 4))]
)
# The dimensions of an arrow, in multiples of the half-width of a box edge.
_SHAFT_HALF_WIDTH, _HEAD_HALF_WIDTH, _HEAD_LENGTH = 2.0, 7.0, 20.0
_MAX_HEAD_FRACTION = 0.6
"""A short arrow is scaled down until its head is at most this fraction of its length."""


def build_point_cloud(panel: Panel, origin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the finite positions (N, 3), relative to `origin` (3,), and their colors (N, 3).

    The layers are reversed, because the depth test keeps the first of several coincident points.
    """
    layers = [Points(np.zeros((0, 3))), *(layer for layer in panel.layers[::-1] if isinstance(layer, Points))]
    positions = np.concatenate([layer.positions[:, :3] - origin for layer in layers])
    colors = np.concatenate([np.broadcast_to(layer.colors, (len(layer.positions), 3)) for layer in layers])
    finite_mask = np.isfinite(positions).all(axis=1)
    return positions[finite_mask], colors[finite_mask]


def build_marker_mesh(
    panel: Panel, origin: np.ndarray, half_width_m: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the boxes and arrows as vertices (V, 3) relative to `origin` (3,), colors (V, 3) and triangles (T, 3)."""
    vertices, colors = [np.zeros((0, 3))], [np.zeros((0, 3))]
    for layer in panel.layers:
        if isinstance(layer, Points):
            continue
        if isinstance(layer, Boxes):
            tubes = _build_box_tubes(layer, half_width_m)
        else:
            tubes = _build_arrow_tubes(layer, half_width_m)
        vertices.append(tubes[np.isfinite(tubes).all(axis=(1, 2))].reshape(-1, 3) - origin)
        colors.append(np.broadcast_to(layer.color, vertices[-1].shape))
    vertex_offsets = np.arange(0, sum(map(len, vertices)), _VERTICES_PER_TUBE)
    triangles = (vertex_offsets[:, None, None] + _TUBE_TRIANGLES).reshape(-1, 3)
    return np.concatenate(vertices), np.concatenate(colors), triangles


def _build_box_tubes(boxes: Boxes, half_width_m: float) -> np.ndarray:
    corner_z = boxes.centers[:, 2:] + boxes.sizes[:, 2:] / 2 * np.repeat([-1, 1], 4)
    corners = np.dstack([np.tile(boxes.compute_bev_corners(), (1, 2, 1)), corner_z])
    starts, ends = (corners[:, corner_indices].reshape(-1, 3) for corner_indices in _BOX_EDGES.T)
    return _build_tubes(starts, ends, half_width_m, half_width_m)


def _build_arrow_tubes(arrows: Arrows, half_width_m: float) -> np.ndarray:
    lengths = np.maximum(np.linalg.norm(arrows.vectors, axis=1, keepdims=True), 1e-9)
    scales = np.minimum(half_width_m, _MAX_HEAD_FRACTION * lengths / _HEAD_LENGTH)
    tips = arrows.origins + arrows.vectors.astype(np.float64)
    head_bases = tips - arrows.vectors / lengths * scales * _HEAD_LENGTH
    shafts = _build_tubes(arrows.origins, head_bases, _SHAFT_HALF_WIDTH * scales, _SHAFT_HALF_WIDTH * scales)
    return np.concatenate([shafts, _build_tubes(head_bases, tips, _HEAD_HALF_WIDTH * scales, 0)])


def _build_tubes(
    starts: np.ndarray, ends: np.ndarray, start_half_width: float | np.ndarray, end_half_width: float | np.ndarray
) -> np.ndarray:
    """Return the vertices (K, 8, 3) of tubes from `starts` to `ends` (K, 3). Half-widths are scalars or (K, 1)."""
    directions = ends - starts
    yaws = np.arctan2(directions[:, 1], directions[:, 0])
    left = np.column_stack([-np.sin(yaws), np.cos(yaws), np.zeros(len(yaws))])
    up = np.cross(directions / np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-9), left)
    vertices = [
        centers + half_width * normal
        for centers, half_width in ((starts, start_half_width), (ends, end_half_width))
        for normal in (left, up, -left, -up)
    ]
    return np.stack(vertices, axis=1)
