"""The viewer's modes for a segmentation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, cycle

import numpy as np
from matplotlib.colors import to_rgb

from mink_core.errors import InputError
from mink_core.visualization.colors import VERMILION, ColorScale, ColorTable
from mink_core.visualization.layers import Panel, Points
from mink_core.visualization.sequence import Mode
from mink_core.visualization.shading import compute_height_shading

# Close to the conventional class colors, adjusted to stay distinct under protanopia, deuteranopia and tritanopia.
_CLASS_COLORS = {
    "car": "#246df3",
    "person": "#e7183d",
    "road": "#c2c2c2",
    "building": "#f39e18",
    "vegetation": "#0c8649",
    "truck": "#182486",
    "bicycle": "#3ddbf3",
    "bicyclist": "#f349aa",
    "other-vehicle": "#6d18c2",
    "fence": "#925500",
    "terrain": "#aadb92",
    "sidewalk": "#aa8686",
    "pole": "#0c0c18",
    "motorcycle": "#009eb6",
    "motorcyclist": "#860049",
    "parking": "#b692ff",
    "trunk": "#55310c",
    "other-ground": "#61556d",
    "traffic-sign": "#f3e724",
}
_CLASS_SYNONYMS = {
    "pedestrian": "person",
    "two-wheeler": "bicycle",
    "bus": "other-vehicle",
    "manmade": "building",
    "background": "road",
}
_UNLABELED_COLOR = to_rgb("#EBEBEB")


@dataclass(frozen=True, eq=False)
class SegmentationFrame:
    points: np.ndarray
    """(N, 3) in meters."""
    class_names: Sequence[str]
    predictions: np.ndarray
    """(N,) indices into `class_names`, or -1 for no class."""
    ground_truth: np.ndarray | None = None
    """(N,) indices into `class_names`, or -1 for an unlabeled point."""
    compute_keep_probability: Callable[[], np.ndarray | None] = lambda: None
    """Returns the probability (N,) that the ASM mask keeps each point, or None if the network has no mask."""


def build_class_color_table(class_names: Sequence[str]) -> ColorTable:
    """Return a color for each class and a last one for unlabeled points.

    A known class has the same color in every label map. The others get the unused colors, which repeat after 19.
    """
    unused_codes, assigned_codes = dict(_CLASS_COLORS), {}
    for name in sorted(class_names, key=lambda name: name not in _CLASS_COLORS):
        assigned_codes[name] = unused_codes.pop(_CLASS_SYNONYMS.get(name, name), None)
    fallback_codes = chain(unused_codes.values(), cycle(_CLASS_COLORS.values()))
    palette = [to_rgb(assigned_codes[name] or next(fallback_codes)) for name in class_names]
    return ColorTable([*class_names, "unlabeled"], [*palette, _UNLABELED_COLOR])


def build_class_panel(title: str, points: np.ndarray, class_indices: np.ndarray, class_names: Sequence[str]) -> Panel:
    """Color `points` (N, 3) by `class_indices` (N,) into `class_names`. Index -1 is unlabeled."""
    table = build_class_color_table(class_names)
    return Panel(title, [Points(points, table.map_to_colors(class_indices), size=2)], colormap=table)


def build_mask_panel(points: np.ndarray, keep_probability: np.ndarray) -> Panel:
    """Color `points` (N, 3) by 1 - `keep_probability` (N,), which is NaN for points that the mask did not score."""
    scale, drop_probability = ColorScale("Drop probability", 0, 1), 1 - keep_probability
    valid_probability = drop_probability[np.isfinite(drop_probability)]
    caption = f"Mean drop probability {valid_probability.mean():.0%}." if len(valid_probability) else ""
    layer = Points(points, scale.map_to_colors(drop_probability), size=2)
    return Panel("ASM mask", [layer], colormap=scale, caption=caption)


def build_prediction_panel(frame: SegmentationFrame) -> Panel:
    return build_class_panel("Semantic classes", frame.points, frame.predictions, frame.class_names)


def build_ground_truth_panel(frame: SegmentationFrame) -> Panel:
    return build_class_panel("Ground truth", frame.points, _require_ground_truth(frame), frame.class_names)


def build_error_panel(frame: SegmentationFrame) -> Panel:
    labeled_mask = _require_ground_truth(frame) >= 0
    correct_mask = labeled_mask & (frame.predictions == frame.ground_truth)
    layers = [
        Points(frame.points[~labeled_mask], _UNLABELED_COLOR, "unlabeled"),
        Points(frame.points[correct_mask], compute_height_shading(frame.points)[correct_mask], "correct", size=2),
        Points(frame.points[labeled_mask & ~correct_mask], VERMILION, "incorrect", size=2),
    ]
    caption = f"Accuracy {correct_mask[labeled_mask].mean():.1%} on labeled points." if labeled_mask.any() else ""
    return Panel("Classification errors", layers, caption=caption)


def build_drop_probability_panel(frame: SegmentationFrame) -> Panel:
    if (keep_probability := frame.compute_keep_probability()) is None:
        raise InputError("These weights have no ASM mask.")
    return build_mask_panel(frame.points, keep_probability)


def list_modes(has_ground_truth: bool, has_mask: bool) -> list[Mode[SegmentationFrame]]:
    modes = [Mode("classes", "semantic classes", build_prediction_panel)]
    if has_ground_truth:
        modes.append(Mode("truth", "ground truth", build_ground_truth_panel))
        modes.append(Mode("error", "classification errors", build_error_panel))
    if has_mask:
        modes.append(Mode("dropped", "ASM drop probability", build_drop_probability_panel))
    return modes


def _require_ground_truth(frame: SegmentationFrame) -> np.ndarray:
    if frame.ground_truth is None:
        raise InputError("This scan has no ground-truth labels.")
    return frame.ground_truth
