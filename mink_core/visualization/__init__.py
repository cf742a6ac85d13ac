"""Rendering of point, box and arrow layers to an Open3D window, a PNG or a GIF."""
