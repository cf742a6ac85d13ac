"""Segmentation networks on sparse voxels and on range images, and their input representations."""
