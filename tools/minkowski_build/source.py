"""Download and extract MinkowskiEngine's source release."""

import hashlib
import io
import tarfile
from pathlib import Path
from typing import Any

from minkowski_build import BuildError

RELEASE = "MinkowskiEngine-0.5.4"
ARCHIVE_NAME = f"{RELEASE}.tar.gz"
SHA256 = "b1879c00d0b0b1d30ba622cce239886a7e3c78ee9da1064cdfe2f64c2ab15f94"


def download_archive() -> bytes:
    """Return the archive's content, using pip's index, proxy, certificate and authentication settings."""
    # `pip download` would run the release's setup.py, which uninstalls packages; use only pip's finder.
    from pip._internal.commands import create_command

    command: Any = create_command("download")
    options, _ = command.parse_args([])
    with command._build_session(options) as session:
        for candidate in command._build_package_finder(options, session).find_all_candidates("MinkowskiEngine"):
            if candidate.link.filename == ARCHIVE_NAME:
                response = session.get(candidate.link.url_without_fragment, headers={"Accept-Encoding": "identity"})
                response.raise_for_status()
                return response.content
    raise BuildError(f"pip's package index is unreachable or does not list {ARCHIVE_NAME}; pass a copy with --source.")


def extract_archive(archive: bytes, output_directory: Path) -> Path:
    """Verify the archive's SHA-256, extract it to `output_directory` and return the source root."""
    digest = hashlib.sha256(archive).hexdigest()
    if digest != SHA256:
        raise BuildError(f"{ARCHIVE_NAME} has the sha256 {digest}, expected {SHA256}.")
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        # The members are verified by the hash. Unlike `filter=`, this attribute works on every Python 3.11 release.
        tar.extraction_filter = lambda member, _: member
        tar.extractall(output_directory)
    return output_directory / RELEASE
