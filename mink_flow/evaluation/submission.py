"""Submission archives for the Argoverse 2 scene flow leaderboards."""

import json
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import Literal, Self
from zipfile import ZipFile

import numpy as np
import pyarrow as pa
from pyarrow import feather
from pydantic import model_validator
from rich.console import Console
from rich.progress import track

from mink_core.config.base import Settings
from mink_core.datasets import Av2Config, DatasetConfig
from mink_core.datasets.dataset import UserPath
from mink_core.datasets.recording import Recording
from mink_core.errors import InputError
from mink_core.geometry.transforms import compute_rigid_flow, invert_transform
from mink_core.io.atomic import atomic_write
from mink_core.io.scans import translate_read_errors
from mink_flow.evaluation.prediction import Predict, validate_prediction_shapes
from mink_flow.evaluation.protocol import Protocol

_PROTOCOL = Protocol(preset="argoverse2")
_METADATA_NAME = "metadata.json"
_FLOW_COLUMNS = ("flow_tx_m", "flow_ty_m", "flow_tz_m")


class SubmissionConfig(Settings):
    version: Literal[1, 2] = 2
    """1 is the three-way EPE leaderboard, and 2 the bucket-normalized EPE leaderboard."""
    masks: UserPath | None = None
    """The official mask archive, which lists the sweeps and points that version 1 scores."""
    supervised: bool = True
    """Whether the weights were trained with labels. Version 2 stores this in the archive."""

    @model_validator(mode="after")
    def _validate_masks(self) -> Self:
        if (self.version == 1) != (self.masks is not None):
            raise ValueError("`masks`, the official masks archive, must be set for version 1 and unset for version 2")
        return self


def write_submission(data: DatasetConfig, predict: Predict, path: Path, config: SubmissionConfig | None = None) -> int:
    """Predict the scored pairs from complete scans and true poses, write the archive, and return the pair count."""
    if not isinstance(data, Av2Config):
        raise InputError(f"A submission needs Argoverse 2 logs, kind: av2, but the data set has kind: {data.kind}.")
    config = config or SubmissionConfig()
    logs = data.open_recordings()
    if config.masks is None:
        sweeps = [
            (log, scan_index) for log in logs for scan_index in range(0, len(log.frame_numbers) - 1, _PROTOCOL.every)
        ]
    else:
        sweeps = _list_masked_sweeps(logs, config.masks)
    if not sweeps:
        raise InputError(f"{data.root} contains no pair of sweeps to submit.")
    with atomic_write(path) as file, ZipFile(file, "w") as archive:
        if config.version == 2:
            archive.writestr(_METADATA_NAME, json.dumps({"Is Supervised?": config.supervised}))
        for log, scan_index in track(sweeps, "Predicting", console=Console(stderr=True), transient=True):
            name, columns = _predict_archive_entry(log, scan_index, predict, config.masks)
            content = BytesIO()
            feather.write_feather(pa.table(columns), content)
            archive.writestr(name, content.getvalue())
    return len(sweeps)


def require_submission_archive(path: Path) -> None:
    """Raise InputError unless `path` is an archive of flow tables. The official masks have the same entry names."""
    with translate_read_errors(path), ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name != _METADATA_NAME]
        has_only_tables = bool(names) and all(name.endswith(".feather") for name in names)
        column_names = feather.read_table(BytesIO(archive.read(names[0]))).column_names if has_only_tables else []
    if set(column_names) not in ({*_FLOW_COLUMNS, "is_valid"}, {*_FLOW_COLUMNS, "is_dynamic"}):
        raise InputError(f"{path} is not a submission archive.")


def _predict_archive_entry(
    log: Recording, scan_index: int, predict: Predict, masks: Path | None
) -> tuple[str, dict[str, np.ndarray]]:
    """Return the archive path and the table columns for the pair whose source is `scan_index`."""
    pair = _PROTOCOL.withhold_truth(log.load_pair(scan_index, scan_index + 1))
    prediction = predict(pair)
    validate_prediction_shapes(prediction, pair)
    points = pair.source.points
    if masks is None:
        # Version 2 expects ego-compensated flow in the source frame.
        assert pair.ego_motion is not None
        flow = prediction.flow + compute_rigid_flow(invert_transform(pair.ego_motion), points + prediction.flow)
        name, columns = f"{log.name}/{scan_index:010d}.feather", {"is_valid": np.ones(len(points), bool)}
    else:
        name = _get_timestamp_path(log, scan_index)
        with translate_read_errors(masks), ZipFile(masks) as archive:
            scored_mask = feather.read_table(BytesIO(archive.read(name))).column(0).to_numpy()
        if len(scored_mask) != len(points):
            raise InputError(
                f"{masks} has {len(scored_mask)} entries for {name}, but the sweep has {len(points)} points."
            )
        flow, columns = prediction.flow[scored_mask], {"is_dynamic": prediction.dynamic[scored_mask].astype(bool)}
    if not np.isfinite(flow).all():
        raise InputError(f"The predicted flow of {pair.name} is not finite.")
    return name, dict(zip(_FLOW_COLUMNS, flow.T.astype(np.float16), strict=True)) | columns


def _list_masked_sweeps(logs: Sequence[Recording], masks: Path) -> list[tuple[Recording, int]]:
    sweeps = {
        _get_timestamp_path(log, scan_index): (log, scan_index)
        for log in logs
        for scan_index in range(len(log.frame_numbers) - 1)
    }
    with translate_read_errors(masks), ZipFile(masks) as archive:
        names = [name for name in archive.namelist() if name.endswith(".feather")]
    if missing := [name for name in names if name not in sweeps]:
        raise InputError(f"{masks} lists {missing[0]}, which the selected logs lack.")
    return [sweeps[name] for name in names]


def _get_timestamp_path(log: Recording, scan_index: int) -> str:
    return f"{log.name}/{log.get_scan_name(scan_index)}.feather"
