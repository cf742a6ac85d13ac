"""Procedural triangle meshes in the object frame: x forward, z up, origin on the ground, in meters."""
