"""The paths that a `predict` command writes, as templates in which `{}` is a scan's name."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from mink_core.cli.manifest import JOURNAL_FILE, MANIFEST_FILE
from mink_core.cli.output_files import CHECKSUM_FILE
from mink_core.errors import InputError
from mink_core.io.locking import lock_directory


@dataclass(frozen=True)
class OutputLayout:
    command: str
    result_template: str
    """The file that processing a scan writes."""
    derived_templates: tuple[str, ...] = ()
    """The files that every run derives from the results."""
    export_templates: tuple[str, ...] = ()
    """The derived files that are optional. Each has `mink-flow` in its header."""
    is_sequential: bool = False
    """Whether a scan's result depends on the results before it, and the derived files on all results."""

    @property
    def templates(self) -> tuple[str, ...]:
        return self.result_template, *self.derived_templates, *self.export_templates

    def list_subdirectories(self, directory: Path) -> set[Path]:
        return {(directory / template).parent for template in self.templates} - {directory}


def expand_templates(templates: Iterable[str], names: Sequence[str]) -> set[str]:
    return {template.format(name) for template in templates for name in names}


def filter_paths(paths: Iterable[str], templates: Iterable[str]) -> set[str]:
    """Return the paths that match one of `templates`."""
    patterns = [template.format("*") for template in templates]
    return {path for path in paths if any(fnmatchcase(path, pattern) for pattern in patterns)}


@contextmanager
def lock_output_directory(directory: Path, layout: OutputLayout, input_paths: Iterable[Path]) -> Iterator[None]:
    """Lock `directory`, after checking that no output can replace an input or be read as a scan by the next run."""
    if directory.exists() and not directory.is_dir():
        raise InputError(f"--out must name a directory, but {directory} is a file.")
    subdirectories = {path.resolve() for path in layout.list_subdirectories(directory)}
    filenames = MANIFEST_FILE, JOURNAL_FILE, CHECKSUM_FILE, *layout.templates
    output_paths = {directory.resolve(), *subdirectories, *((directory / name).resolve() for name in filenames)}
    for path in input_paths:
        if (resolved_path := path.resolve()) in output_paths or resolved_path.parent in subdirectories:
            raise InputError(f"--out {directory} would write into the input {path}. Choose another directory.")
    with lock_directory(directory):
        yield
