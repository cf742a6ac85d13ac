"""The storage files that form a bag. This module imports no bag library."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import yaml

from mink_core.errors import InputError
from mink_core.io.scans import BAG_SUFFIXES

_ZSTD_SUFFIXES = (".zstd", ".zst")
_METADATA_FILE = "metadata.yaml"


def strip_compression_suffix(path: Path) -> Path:
    """Return drive_0.db3 for drive_0.db3.zstd, which `ros2 bag record --compression-mode file` writes."""
    return path.with_suffix("") if path.suffix.lower() in _ZSTD_SUFFIXES else path


def is_bag_file(path: Path) -> bool:
    return strip_compression_suffix(path).suffix.lower() in BAG_SUFFIXES and not path.is_dir()


def is_ros2_directory(path: Path) -> bool:
    return (path / _METADATA_FILE).is_file()


def select_bag_files(files: Sequence[Path], ros2_directory: Path | None = None) -> list[Path]:
    """Return `files` without backups and compressed copies, and only those in the metadata of `ros2_directory`."""
    present = set(files)
    selected = [path for path in files if (original := _get_original(path)) == path or original not in present]
    listed_names = _read_listed_names(ros2_directory) if ros2_directory else set()
    listed = [path for path in selected if strip_compression_suffix(path).name in listed_names]
    if listed and (missing := listed_names - {strip_compression_suffix(path).name for path in listed}):
        raise InputError(
            f"{ros2_directory} lacks {min(missing)}, which its {_METADATA_FILE} lists; "
            "to read the remaining files, pass them instead of the directory."
        )
    return listed or selected


def _get_original(path: Path) -> Path:
    """`rosbag reindex` and `rosbag compress` keep a backup as NAME.orig.bag."""
    return strip_compression_suffix(path.with_name(path.name.replace(".orig.bag", ".bag")))


def _read_listed_names(directory: Path) -> set[str]:
    """The storage files describe themselves, so invalid metadata does not prevent reading them."""
    with suppress(OSError, yaml.YAMLError, KeyError, TypeError):
        metadata = yaml.safe_load((directory / _METADATA_FILE).read_bytes())["rosbag2_bagfile_information"]
        return {strip_compression_suffix(Path(name)).name for name in metadata["relative_file_paths"]}
    return set()
