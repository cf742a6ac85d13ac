"""The format version check for every stored file. Importing this module does not import torch."""

from pathlib import Path

from mink_core.errors import InputError


def check_format_version(path: str | Path, found: object, supported: int) -> None:
    """Raise InputError unless `found`, the version read from `path`, is an integer no greater than `supported`."""
    if not str(found).isdecimal():
        raise InputError(f"{path} has no format version (format_version={found!r}), so mink-flow did not write it.")
    if int(str(found)) > supported:
        raise InputError(
            f"{path} has format version {found}, but this release reads versions up to {supported}: upgrade mink-flow."
        )
