"""A resumable run over the scans of a series, which writes into an output directory and skips invalid scans."""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from mink_core.cli.journal import append_record, write_journal
from mink_core.cli.manifest import JOURNAL_FILE, MANIFEST_FILE, Manifest, ScanRecord, compute_scan_checksum
from mink_core.cli.output_files import CHECKSUM_FILE, FileStatus, OutputFiles
from mink_core.cli.output_layout import OutputLayout, expand_templates, filter_paths
from mink_core.cli.previous_run import load_previous_run
from mink_core.cli.progress import track_progress
from mink_core.errors import InputError
from mink_core.io.atomic import remove_temporary_files
from mink_core.io.series import ScanSeries
from mink_core.scan import Scan

_MAX_WARNING_COUNT = 20
_MAX_LISTED_FILE_COUNT = 5
_TIME_TOLERANCE_S = 1e-6
_CONFLICT_CAUSES = {
    FileStatus.MODIFIED: "was modified or damaged after it was written",
    FileStatus.UNVERIFIED: "has no checksum and differs from the result of this run",
    FileStatus.UNTRACKED: "was not written by this command",
}

logger = logging.getLogger(__name__)


class PredictionJob:
    """Use it under `lock_output_directory`: `prepare`, `process_scans`, any derived files, then `finish`."""

    def __init__(
        self, layout: OutputLayout, series: ScanSeries, input_paths: Sequence[Path], directory: Path, overwrite: bool
    ) -> None:
        self.layout, self.series, self.directory, self._overwrite = layout, series, directory, overwrite
        self.files = OutputFiles(directory)
        self.previous_manifest = load_previous_run(self.files, layout, series.names, overwrite)
        inputs = [str(path.resolve()) for path in input_paths]
        self.manifest = Manifest(layout.command, {}, inputs, series.time_source, list(series.names))
        """Has one record for each scan before the first scan that is still to be processed."""
        self._reusable_records: dict[str, ScanRecord] = {}
        self._current_files: list[str] = []

    def prepare(
        self,
        settings: dict[str, Any],
        is_valid_result: Callable[[Path, Scan], bool],
        export_templates: Collection[str] = (),
    ) -> None:
        """Check the directory against this run and select the results to reuse. A rejected run changes no file.

        `settings` are the JSON values on which the results depend. `is_valid_result` checks the structure of a result
        file that has no checksum, given its scan. `export_templates` are the optional files that were requested.
        """
        self.manifest.settings = settings | {"version": version("mink-flow")}
        templates = self.layout.result_template, *self.layout.derived_templates, *export_templates
        planned_paths = expand_templates(templates, self.series.names)
        is_new_directory = not (self.files.is_present(MANIFEST_FILE) or self.files.is_present(CHECKSUM_FILE))
        self._reject_untracked_files(planned_paths | {JOURNAL_FILE} if is_new_directory else planned_paths)
        if self.previous_manifest and not self._overwrite:
            self._select_reusable_records(self.previous_manifest, settings, is_valid_result)

        if is_new_directory:
            self.manifest.write_header(self.directory)
        for directory in {self.directory, *self.layout.list_subdirectories(self.directory)}:
            remove_temporary_files(directory)
        self.files.save()
        if self._overwrite:
            self._remove_previous_results(planned_paths)

    def process_scans(self, process_scan: Callable[[int, Scan], str | None]) -> None:
        """Call `process_scan(scan_index, scan)` for each scan that has no reusable result.

        The callback raises InputError to skip the scan, or returns a message to report a problem with a used scan.
        """
        # The journal is written first, so that old records never appear under new settings.
        write_journal(self.directory / JOURNAL_FILE, self.manifest.records)
        self.manifest.write_header(self.directory)
        if completed_count := len(self.manifest.records):
            logger.info(f"{completed_count} of {len(self.series)} scans were already processed in {self.directory}.")
        skipped_count = 0
        for scan_index in track_progress(range(completed_count, len(self.series)), "Scans", completed_count):
            name = self.series.names[scan_index]
            record = self._reusable_records.get(name) or self._create_record(scan_index, process_scan)
            if self.layout.is_sequential:
                self._require_no_conflicts()
            skipped_count += record.skipped
            if record.skipped and skipped_count <= _MAX_WARNING_COUNT and len(self.series) > 1:
                logger.warning(f"Skipped {name}: {record.problem}")
            self.manifest.records.append(record)
            append_record(self.directory / JOURNAL_FILE, record)

    @contextmanager
    def write_result(self, name: str) -> Iterator[Path]:
        """Yield a temporary path for the result file `name`, which belongs to the scan that is being processed."""
        path = self.layout.result_template.format(name)
        # Later scans read a sequential result, so the file must have this run's content.
        with self.files.write_file(path, back_up_unverified=self.layout.is_sequential) as temporary_path:
            yield temporary_path
        self._current_files.append(path)

    def finish(self, export_templates: Collection[str] = ()) -> None:
        """Delete the unmodified files of earlier runs that are no longer results, and compact the checksums."""
        result_paths = {path for record in self.manifest.records for path in record.files}
        unused_paths = self.files.recorded_paths - result_paths - self.files.written_paths - set(self.files.conflicts)
        templates = self.layout.result_template, *self.layout.derived_templates, *export_templates
        for path in filter_paths(unused_paths, templates):
            if self.files.get_status(path) in (FileStatus.INTACT, FileStatus.OUTDATED):
                self.files.remove_file(path)
        self.files.save()
        if kept_paths := unused_paths & self.files.recorded_paths:
            logger.warning(
                f"Kept files of an earlier run that this run did not update: {self._list_files(kept_paths)}."
            )

    def require_complete(self) -> None:
        """Raise InputError if a file is not this run's result, or if any scan, reused or new, had a problem."""
        if messages := [*self._describe_problems(), *self._describe_conflicts()]:
            raise InputError(" ".join(messages))

    def require_usable_scans(self, min_count: int) -> None:
        """Raise InputError with the scans' problems if fewer than `min_count` scans were usable."""
        if sum(not record.skipped for record in self.manifest.records) < min_count:
            self.require_complete()

    def _create_record(self, scan_index: int, process_scan: Callable[[int, Scan], str | None]) -> ScanRecord:
        record = ScanRecord(self.series.names[scan_index], float(self.series.times[scan_index]), None)
        self._current_files = record.files
        try:
            scan = self._read_scan(scan_index)
            record.checksum = compute_scan_checksum(scan)
            record.problem = process_scan(scan_index, scan) or ""
        except InputError as error:
            record.skipped, record.problem = True, str(error)
        return record

    def _read_scan(self, scan_index: int) -> Scan:
        try:
            return self.series[scan_index]
        except OSError as error:  # A read error skips the scan, whereas a write error ends the run.
            raise InputError(f"{error.filename}: {error.strerror}.") from error

    def _reject_untracked_files(self, paths: set[str]) -> None:
        recorded_paths = self.files.recorded_paths
        for path in sorted(filter(self.files.is_present, paths)):
            if path not in recorded_paths or (self.directory / path).is_dir():
                raise InputError(
                    f"{self.directory / path} was not written by this command, so even --overwrite does not replace "
                    "it. Move it, or choose another --out."
                )

    def _select_reusable_records(
        self, previous: Manifest, settings: dict[str, Any], is_valid_result: Callable[[Path, Scan], bool]
    ) -> None:
        """Keep the records whose scan is unchanged and whose files exist. Raise InputError for another run's."""
        if all(record.skipped for record in previous.records):
            return
        keys = sorted({*previous.settings, *settings} - {"version"})
        if changed_keys := [key for key in keys if previous.settings.get(key) != settings.get(key)]:
            raise self._create_mismatch_error(f"other {' and '.join(changed_keys)}")
        scan_indices = {name: index for index, name in enumerate(self.series.names)}
        for position, record in enumerate(track_progress(previous.records, "Checking")):
            scan_index = scan_indices.get(record.name)
            scan, checksum = self._reread_scan(scan_index, record.time)
            if scan_index is None or checksum != record.checksum:
                if record.skipped:
                    continue
                raise self._create_mismatch_error(
                    f"other input ({record.name} was removed, has changed or is read with other options)"
                )
            if scan and not all(self._check_result(path, scan, is_valid_result) for path in record.files):
                continue
            if len(self.manifest.records) == position == scan_index:
                self.manifest.records.append(record)
            elif not self.layout.is_sequential:
                self._reusable_records[record.name] = record
        if self.layout.is_sequential:
            self._require_no_conflicts()

    def _reread_scan(self, scan_index: int | None, recorded_time: float) -> tuple[Scan | None, int | None]:
        """Return the scan and its checksum, or two Nones if it is unreadable.

        A changed time affects only sequential results, and only if the change exceeds rounding.
        """
        if scan_index is None:
            return None, None
        try:
            scan = self._read_scan(scan_index)
        except InputError:
            return None, None
        if not self.layout.is_sequential or abs(self.series.times[scan_index] - recorded_time) < _TIME_TOLERANCE_S:
            scan = replace(scan, time=recorded_time)
        return scan, compute_scan_checksum(scan)

    def _check_result(self, path: str, scan: Scan, is_valid_result: Callable[[Path, Scan], bool]) -> bool:
        """Return False if the file must be computed again. Add a modified file to the conflicts."""
        status = self.files.get_status(path)
        if status is FileStatus.UNVERIFIED:
            file = self.directory / path
            status = FileStatus.INTACT if file.is_file() and is_valid_result(file, scan) else FileStatus.MODIFIED
        if status in _CONFLICT_CAUSES:
            self.files.conflicts[path] = status
        return status not in (FileStatus.MISSING, FileStatus.OUTDATED)

    def _remove_previous_results(self, planned_paths: set[str]) -> None:
        """Delete the recorded files, except for modified files that this run does not replace."""
        write_journal(self.directory / JOURNAL_FILE, [])
        for path in self.files.recorded_paths:
            if path in planned_paths or self.files.get_status(path) not in (FileStatus.MODIFIED, FileStatus.UNTRACKED):
                self.files.remove_file(path)
            else:
                self.files.remove_record(path)
                logger.warning(f"Kept {self.directory / path}, which was modified and is no result of this run.")
        self.files.save()

    def _require_no_conflicts(self) -> None:
        if messages := self._describe_conflicts():
            raise InputError(" ".join(messages))

    def _describe_problems(self) -> list[str]:
        problems = [record.problem for record in self.manifest.records if record.problem]
        if not problems or len(self.series) == 1:
            return problems
        return [
            f"{len(problems)} of {len(self.series)} scans had a problem, as listed in {self.directory / JOURNAL_FILE}; "
            f"any other results are kept. The first: {problems[0]}"
        ]

    def _describe_conflicts(self) -> list[str]:
        messages = [
            f"Kept a file that {cause}: {self._list_files(paths)}."
            for status, cause in _CONFLICT_CAUSES.items()
            if (paths := [path for path, found in self.files.conflicts.items() if found is status])
        ]
        remedy = "The results are incomplete. Move or delete each such file and run again, or add --overwrite."
        return [*messages, remedy] if messages else []

    def _list_files(self, paths: Collection[str]) -> str:
        listed = ", ".join(str(self.directory / path) for path in sorted(paths)[:_MAX_LISTED_FILE_COUNT])
        remaining_count = len(paths) - _MAX_LISTED_FILE_COUNT
        return f"{listed} and {remaining_count} more" if remaining_count > 0 else listed

    def _create_mismatch_error(self, difference: str) -> InputError:
        return InputError(
            f"{self.directory} holds results from {difference}; choose another --out, or add --overwrite."
        )
