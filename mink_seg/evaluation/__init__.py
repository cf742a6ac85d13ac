"""Segmentation metrics and score files."""
