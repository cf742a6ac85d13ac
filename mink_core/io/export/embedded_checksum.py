"""Single output files that hold their own SHA-256 in a comment field, so that a rerun can detect an edit."""

import hashlib
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from mink_core.errors import InputError
from mink_core.io.atomic import atomic_write

_TERMINATORS = {
    ".npz": b"\0\0",  # The length of an empty ZIP archive comment.
    ".gif": b";",
    ".png": b"\0\0\0\0IEND\xaeB`\x82",
    ".pdf": b"",
    ".svg": b"",
}


@contextmanager
def write_with_checksum(path: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a temporary path for an .npz, .png, .gif, .pdf or .svg file, then store it at `path` with its checksum.

    An existing file must pass `require_replaceable`, or have the same content as the new file.
    """
    suffix = path.suffix.lower()
    with TemporaryDirectory() as directory:
        yield (temporary_path := Path(directory, path.name))
        content = temporary_path.read_bytes()
    if not (path.is_file() and path.read_bytes() == content):
        require_replaceable(path, overwrite)
    body = content.removesuffix(_TERMINATORS[suffix])
    with atomic_write(path) as file:
        file.writelines([body, _build_trailer(body, suffix)])


def require_replaceable(path: Path, overwrite: bool) -> None:
    """Raise InputError unless `overwrite` is set or `path` is absent, empty or an unmodified output."""
    if overwrite or not (path.exists() or path.is_symlink()):
        return
    if path.is_file():
        content, suffix = path.read_bytes(), path.suffix.lower()
        body = content[: -len(_build_trailer(b"", suffix))]
        if not content or content[len(body) :] == _build_trailer(body, suffix):
            return
    raise InputError(
        f"{path} exists and has no matching checksum, so it is not an unmodified output. "
        "Choose another filename, or add --overwrite."
    )


def _build_trailer(body: bytes, suffix: str) -> bytes:
    """Return the bytes that follow `body`: a comment with its SHA-256, then the end of the file."""
    digest = hashlib.sha256(body).hexdigest().encode()
    comment = b"mink-flow sha256 " + digest
    if suffix == ".npz":
        return struct.pack("<H", len(comment)) + comment
    if suffix == ".pdf":
        return b"% " + comment + b"\n"
    if suffix == ".svg":
        return b"<!-- " + comment + b" -->\n"
    if suffix == ".gif":
        return b"!\xfe" + bytes([len(comment)]) + comment + b"\0" + _TERMINATORS[suffix]
    text = b"Comment\0" + comment
    chunk = b"tEXt" + text
    return struct.pack(">I", len(text)) + chunk + struct.pack(">I", zlib.crc32(chunk)) + _TERMINATORS[suffix]
