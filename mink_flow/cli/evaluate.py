"""`mink-flow eval`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

from typer import Option

from mink_core.cli.option_groups import expand_option_groups
from mink_core.cli.options import AllowPlugins, Device, Overrides
from mink_core.errors import InputError
from mink_flow.cli.options import Weights
from mink_flow.cli.overrides import is_model_override, parse_model_overrides
from mink_seg.cli.score_options import OptionalConfigFile, ScoreOptions

if TYPE_CHECKING:
    from mink_core.datasets import DatasetConfig
    from mink_flow.evaluation import ModelInfo, Report
    from mink_flow.evaluation.prediction import Predict
    from mink_flow.training.config import FlowRunConfig

_MISMATCH_REMEDY = "choose each value on the command line with model.KEY=VALUE, or remove `model` from the file"


@expand_option_groups
def evaluate(
    overrides: Overrides = None,
    cfg: OptionalConfigFile = None,
    weights: Weights = "default",
    *,
    options: ScoreOptions,
    submission: Annotated[Path | None, Option(help="Write an Argoverse 2 leaderboard archive instead.")] = None,
    device: Device = "auto",
    allow_plugins: AllowPlugins = None,
) -> None:
    """Score weights on a configuration's `validation` data under its `protocol`, and compare runs."""
    options.validate_arguments(cfg, overrides)
    if submission and (options.json or options.compare or options.plot):
        raise InputError("--submission computes no scores, so it cannot be combined with --json, --compare or --plot.")

    from mink_flow.evaluation import Report
    from mink_flow.evaluation.submission import require_submission_archive

    if cfg is None:
        options.report_runs(Report, None)
        return
    arguments = cfg, overrides or [], weights, device, allow_plugins or []
    if submission:
        options.require_replaceable("--submission", submission, require_submission_archive)
        _load_evaluation(*arguments).write_submission(submission)
    else:
        options.report_runs(Report, lambda: _load_evaluation(*arguments).compute_report())


class _Evaluation(NamedTuple):
    config: "FlowRunConfig"
    dataset: "DatasetConfig"
    predict: "Predict"
    model: "ModelInfo"

    def compute_report(self) -> "Report":
        from mink_flow.evaluation import open_validation_pairs, score_pairs

        protocol = self.config.protocol
        return score_pairs(open_validation_pairs(self.dataset, protocol), self.predict, protocol, self.model)

    def write_submission(self, path: Path) -> None:
        from mink_flow.evaluation import write_submission
        from mink_seg.evaluation.model_info import describe_model

        pair_count = write_submission(self.dataset, self.predict, path, self.config.submission)
        print(f"Wrote {pair_count} pairs to {path}\n{describe_model(self.model)}")


def _load_evaluation(
    cfg: Path, overrides: list[str], weights: str, device: str, allow_plugins: list[str]
) -> _Evaluation:
    from mink_core.training.config import load_config
    from mink_flow.estimator import FlowEstimator
    from mink_flow.evaluation import ModelInfo
    from mink_flow.model.network import FlowNetwork
    from mink_flow.training.config import FlowRunConfig

    config = load_config(FlowRunConfig, cfg, overrides)
    if config.validation is None:
        raise InputError(f"{cfg} has no `validation` data set to score.")
    allowed_plugins = config.collect_allowed_plugins().union(allow_plugins)
    estimator = FlowEstimator.load(
        weights, device, config.engine, allow_plugins=allowed_plugins, **parse_model_overrides(overrides)
    )
    model = ModelInfo.from_weights(weights, FlowNetwork.resolve_weights_path(weights), estimator.network.config)
    # Model overrides apply to both the weights and the configuration, so only the file's `model` can conflict.
    file_config = load_config(FlowRunConfig, cfg, [word for word in overrides if not is_model_override(word)])
    if file_config.model.model_fields_set:
        # Both DBSCAN implementations give the same clusters, so that setting cannot conflict.
        clusters = config.model.clusters.model_copy(update={"dbscan": estimator.network.config.clusters.dbscan})
        # An omitted max_speed cannot conflict either: it is a search range, and differs among the shipped weights.
        has_max_speed = "max_speed" in config.model.model_fields_set
        max_speed = (config.model if has_max_speed else estimator.network.config).max_speed
        configured = config.model.model_copy(update={"clusters": clusters, "max_speed": max_speed})
        model.require_settings(configured, cfg, _MISMATCH_REMEDY)
    return _Evaluation(config, config.validation, estimator.estimate_pair, model)
