"""Random placement of traffic, pedestrians, structures and vegetation in a scene."""
