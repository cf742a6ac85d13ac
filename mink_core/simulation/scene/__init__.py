"""The scene representation: street layout, terrain, objects and their motion."""
