"""Validation, filtering, leveling, ground height and voxelization of a scan."""
