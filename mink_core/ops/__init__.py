"""Voxelization, neighbor search, normals, visibility and connected components."""
