"""Configuration sections, and loading them from YAML files and overrides."""
