"""`mink-seg eval`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from mink_core.cli.option_groups import expand_option_groups
from mink_core.cli.options import AllowPlugins, Device, Overrides
from mink_core.errors import InputError
from mink_seg.cli.options import Weights
from mink_seg.cli.score_options import OptionalConfigFile, ScoreOptions

if TYPE_CHECKING:
    from mink_seg.evaluation.metrics import Scores


@expand_option_groups
def evaluate(
    overrides: Overrides = None,
    cfg: OptionalConfigFile = None,
    weights: Weights = "default",
    *,
    options: ScoreOptions,
    device: Device = "auto",
    allow_plugins: AllowPlugins = None,
) -> None:
    """Score weights on a configuration's `validation` data, and compare runs."""
    options.validate_arguments(cfg, overrides)

    from mink_seg.evaluation.metrics import Scores

    score_run = partial(_score_weights, cfg, overrides or [], weights, device, allow_plugins or []) if cfg else None
    options.report_runs(Scores, score_run)


def _score_weights(cfg: Path, overrides: list[str], weights: str, device: str, allow_plugins: list[str]) -> "Scores":
    from mink_core.cli.progress import track_progress
    from mink_core.training.config import load_config
    from mink_seg import LabelMap, Segmenter
    from mink_seg.config import SegmentationRunConfig
    from mink_seg.evaluation.metrics import Scores
    from mink_seg.evaluation.model_info import ModelInfo
    from mink_seg.evaluation.scoring import compute_pooled_confusion
    from mink_seg.models.semantic import SemanticNetwork

    config = load_config(SegmentationRunConfig, cfg, overrides)
    if config.validation is None:
        raise InputError(f"{cfg} has no `validation` data set to score.")
    classes = LabelMap.load(config.classes)
    config.scoring.validate_class_names(classes.names)
    allowed_plugins = config.collect_allowed_plugins().union(allow_plugins)
    segmenter = Segmenter.load(weights, device, config.engine, checks=False, allow_plugins=allowed_plugins)
    weights_path = SemanticNetwork.resolve_weights_path(weights)
    model = ModelInfo.from_weights(weights, weights_path, segmenter.network.config.model)
    if config.model is not None:
        model.require_settings(config.model, cfg, "add model=null to score the weights with their own settings")
    scans = track_progress(config.validation.open(classes), "Scans")
    return Scores(classes.names, compute_pooled_confusion(segmenter, scans, classes), config.scoring, model)
