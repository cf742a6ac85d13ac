"""Viewer modes and frame sequences for semantic segmentation."""

from mink_seg.visualization.modes import build_class_panel, build_mask_panel

__all__ = ["build_class_panel", "build_mask_panel"]
