"""`mink-flow predict` for a sequence of scans, whose results go to an output directory."""

from collections.abc import Collection
from contextlib import suppress

from mink_core.cli.output_files import compute_file_digest
from mink_core.cli.output_layout import filter_paths
from mink_core.cli.prediction_job import PredictionJob
from mink_core.scan import Scan
from mink_flow.cli.options import EstimatorOptions
from mink_flow.cli.pair_prediction import build_source_arrays, is_result_file, validate_intervals
from mink_flow.config import MAX_DT_S
from mink_flow.estimator import FlowEstimator
from mink_flow.export.layout import EXPORT_TEMPLATES
from mink_flow.export.sequence_frames import iterate_sequence_frames
from mink_flow.export.writers import SequenceStatistics, write_derived_files
from mink_flow.model.network import FlowNetwork
from mink_flow.result import read_result_arrays
from mink_flow.saved import PAIR_FILE

_STATE_PREFIX = "stream_"
"""The prefix of the arrays in a pair's file from which an interrupted run resumes."""


def predict_sequence(
    job: PredictionJob, model: EstimatorOptions, export_formats: Collection[str]
) -> SequenceStatistics:
    """Estimate the flow of the pairs that have no result yet, then bring the derived files up to date."""
    validate_intervals(job.series)
    estimator = model.load_estimator()
    weights_digest = compute_file_digest(FlowNetwork.resolve_weights_path(model.weights))
    settings = {"weights": weights_digest, "checks": model.checks}
    export_templates = {EXPORT_TEMPLATES[export_format] for export_format in export_formats}
    job.prepare(settings, lambda path, _: is_result_file(path), export_templates)
    _verify_derived_files(job)
    # An export of an earlier run is kept up to date, unless it is unknown whether a run wrote its present content.
    export_templates |= _find_exports(job, job.files.recorded_paths) - _find_exports(job, job.files.unverified_paths)

    job.process_scans(_PairWriter(estimator, job).process_scan)
    job.require_usable_scans(2)
    frames = iterate_sequence_frames(job.directory, job.manifest, job.series)
    statistics = write_derived_files(frames, job.manifest, export_templates, job.files.write_file)
    job.finish(export_templates)
    return statistics


def _verify_derived_files(job: PredictionJob) -> None:
    """Record a checksum for each derived file that has none and equals what the earlier run's results produce."""
    manifest, unverified_paths = job.previous_manifest, job.files.unverified_paths
    if not (manifest and unverified_paths - filter_paths(unverified_paths, [PAIR_FILE])):
        return
    if sum(not record.skipped for record in manifest.records) >= 2:
        frames = iterate_sequence_frames(job.directory, manifest, job.series)
        with suppress(FileNotFoundError):  # The files that depend on a deleted result remain unverified.
            exports = _find_exports(job, unverified_paths)
            write_derived_files(frames, manifest, exports, job.files.verify_file, has_class_column=False)


def _find_exports(job: PredictionJob, paths: set[str]) -> set[str]:
    return {template for template in job.layout.export_templates if filter_paths(paths, [template])}


class _PairWriter:
    """Writes one file per pair. The scans before and after a skipped scan form a pair."""

    def __init__(self, estimator: FlowEstimator, job: PredictionJob) -> None:
        self._job, self._stream = job, estimator.open_stream()
        self._previous: tuple[str, Scan] | None = None
        if len(job.manifest.records) < len(job.series):
            self._restore_stream()

    def process_scan(self, scan_index: int, scan: Scan) -> str | None:
        series, previous = self._job.series, self._previous
        name = series.names[scan_index]
        result = self._stream.push(scan, series.get_display_name(scan_index))
        self._previous = name, scan
        if not (result and previous):
            return None
        source_name, source = previous
        arrays = build_source_arrays(series, source)
        arrays |= {_STATE_PREFIX + key: value for key, value in self._stream.get_state().items()}
        if name == series.names[-1]:
            arrays["target"] = scan.points
        with self._job.write_result(source_name) as path:
            result.save(path, **arrays, target_name=name)
        return result.problem if result.dt <= MAX_DT_S else None  # A pause in the recording is not an error.

    def _restore_stream(self) -> None:
        series = self._job.series
        if not (used_names := [record.name for record in self._job.manifest.records if not record.skipped]):
            return
        scan_index = series.names.index(used_names[-1])
        scan, display_name = series[scan_index], series.get_display_name(scan_index)
        if len(used_names) == 1:
            self._stream.push(scan, display_name)
        else:
            arrays = read_result_arrays(self._job.directory / PAIR_FILE.format(used_names[-2]))
            state = {key.removeprefix(_STATE_PREFIX): arrays[key] for key in arrays if key.startswith(_STATE_PREFIX)}
            self._stream.restore_state(state, scan, display_name)
        self._previous = used_names[-1], scan
