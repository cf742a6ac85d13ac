"""The steps of tools/install_minkowski.py. They need only torch and pip, so they can run in an early Docker layer."""


class BuildError(Exception):
    """MinkowskiEngine cannot be built or installed. The message gives the cause and the remedy."""
