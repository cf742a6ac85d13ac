"""Supervised training of the semantic and foreground segmentation networks."""
