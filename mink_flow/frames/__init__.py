"""Scans as batches of tensors: canonical points, encoded frames, and the window that motion is estimated on."""
