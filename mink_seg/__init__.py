"""Semantic and foreground segmentation of LiDAR scans."""

from typing import TYPE_CHECKING

from mink_core.lazy import make_lazy_getattr

if TYPE_CHECKING:
    from mink_core.errors import InputError
    from mink_seg.labels.label_map import LabelMap
    from mink_seg.segmenter import Segmenter

__all__ = ["InputError", "LabelMap", "Segmenter"]

__getattr__ = make_lazy_getattr(
    __name__,
    {"InputError": "mink_core.errors", "LabelMap": "mink_seg.labels.label_map", "Segmenter": "mink_seg.segmenter"},
)
