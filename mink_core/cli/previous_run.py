"""What an earlier run left in an output directory."""

from collections.abc import Sequence
from pathlib import Path

from mink_core.cli.journal import read_journal
from mink_core.cli.manifest import JOURNAL_FILE, MANIFEST_FILE, DamagedManifestError, Manifest, ScanRecord
from mink_core.cli.output_files import CHECKSUM_FILE, OutputFiles
from mink_core.cli.output_layout import OutputLayout, expand_templates
from mink_core.errors import InputError

_HEADER_BYTES = 256


def load_previous_run(
    files: OutputFiles, layout: OutputLayout, names: Sequence[str], overwrite: bool
) -> Manifest | None:
    """Return the earlier run's manifest, and add the files that it wrote without checksums to `files`.

    The result is None if there was no run, or if its manifest is damaged and `overwrite` is set. `names` are the scans
    of the new run.
    """
    directory = files.directory
    if not (files.is_present(MANIFEST_FILE) or files.is_present(CHECKSUM_FILE)):
        return None
    try:
        manifest = _read_manifest(files)
    except DamagedManifestError:
        if not overwrite:
            raise
        manifest = None
    if manifest and manifest.command != layout.command:
        raise InputError(f"{directory} holds the results of `{manifest.command}`. Choose another --out.")

    records = manifest.records if manifest else read_journal(directory / JOURNAL_FILE, ScanRecord)[0]
    result_paths = {path for record in records for path in record.files if files.is_present(path)}
    if not files.has_valid_journal or not result_paths <= files.recorded_paths:
        files.add_unverified(result_paths)
        if manifest:
            _add_unlisted_files(files, layout, manifest)
        elif files.is_present(JOURNAL_FILE):
            _add_derived_files(files, layout, [*(record.name for record in records), *names])
            files.add_unverified(expand_templates([layout.result_template], names))
    return manifest


def _read_manifest(files: OutputFiles) -> Manifest:
    if not (files.directory / MANIFEST_FILE).exists():
        raise DamagedManifestError(files.directory / MANIFEST_FILE)
    manifest = Manifest.read(files.directory)
    if files.recorded_paths and not files.is_present(JOURNAL_FILE):
        raise DamagedManifestError(files.directory / JOURNAL_FILE)
    return manifest


def _add_unlisted_files(files: OutputFiles, layout: OutputLayout, manifest: Manifest) -> None:
    """Add the files that JOURNAL_FILE does not list: derived files, and a result written just before a crash."""
    used_names = [record.name for record in manifest.records if not record.skipped]
    _add_derived_files(files, layout, used_names)
    if pending_names := manifest.names[len(manifest.records) :]:
        # A sequential result has the name of the scan before the one that is being processed.
        files.add_unverified(expand_templates([layout.result_template], [*used_names[-1:], *pending_names]))
        _add_derived_files(files, layout, pending_names)


def _add_derived_files(files: OutputFiles, layout: OutputLayout, names: Sequence[str]) -> None:
    files.add_unverified(expand_templates(layout.derived_templates, names))
    export_paths = expand_templates(layout.export_templates, names)
    files.add_unverified(path for path in export_paths if _has_export_header(files.directory / path))


def _has_export_header(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return b"mink-flow" in file.read(_HEADER_BYTES)
