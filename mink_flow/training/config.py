"""A flow configuration file, for training and for evaluation."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from mink_core.config.base import Settings
from mink_core.config.loading import build_config
from mink_core.config.plugins import Plugin
from mink_core.datasets import DatasetConfig
from mink_core.sparse.engines import EngineName
from mink_core.training.augmentation import Augmentation
from mink_core.training.config import load_config
from mink_core.training.settings import RunConfig
from mink_core.training.sources import WeightedDataset
from mink_flow.config import FlowConfig
from mink_flow.evaluation import Protocol, SubmissionConfig
from mink_flow.model.network import FlowNetwork
from mink_flow.training.initial_weights import has_other_segmenter

_LOGGED_METRICS = ("total", "gradient_norm", "learning_rate")


class WeightedLossPlugin(Plugin):
    """Names a subclass of `FlowLoss`."""

    weight: NonNegativeFloat


class LossWeights(Settings):
    background: NonNegativeFloat = 1.0
    ego: NonNegativeFloat = 1.0
    chamfer: NonNegativeFloat = 0.5
    rigid: NonNegativeFloat = 1.0
    supervised: NonNegativeFloat = 1.0
    """Where true flow exists, it replaces the three weak losses above."""
    choice: NonNegativeFloat = 1.0
    decision: NonNegativeFloat = 1.0
    """Like `choice`, it needs `supervised` above 0, and defaults to that weight."""
    match: NonNegativeFloat = 0.2
    """Trains the cost layer, which gets no gradient through a vote."""
    plugins: dict[str, WeightedLossPlugin] = {}  # noqa: RUF012 (pydantic copies it)
    """By the name under which each is logged."""

    @model_validator(mode="before")
    @classmethod
    def _inherit_supervised_weight(cls, values: object) -> object:
        if isinstance(values, dict) and "supervised" in values:
            return dict.fromkeys(("choice", "decision"), values["supervised"]) | values
        return values

    @model_validator(mode="after")
    def _validate_plugin_names(self) -> Self:
        for name in self.plugins:
            if name in {*type(self).model_fields, *_LOGGED_METRICS} or not name.isidentifier():
                raise ValueError(f"plugins.{name} must be an identifier that no built-in loss or metric has")
        return self

    def get_weight(self, name: str) -> float:
        """Raise KeyError for a loss that has no configured weight."""
        weights = self.model_dump(exclude={"plugins"}) | {key: entry.weight for key, entry in self.plugins.items()}
        if name not in weights:
            raise KeyError(f"The loss '{name}' has no weight under `losses`, which has {', '.join(weights)}.")
        return weights[name]


class PseudoLabelConfig(Settings):
    override_labels: bool = False
    """Also apply to data sets with flow labels, which are then ignored."""
    max_scans: int = Field(default=1000, ge=2)
    """For each data set. Of a larger one, evenly spaced clips are labeled."""
    held_out_pairs: NonNegativeInt = 20
    """At most this many pairs, and a fifth of all, are not trained on and give the label-free error."""
    keep_best: bool = True
    """Export the weights with the lowest label-free error, which may be the initial ones, instead of the last."""


class FlowRunConfig(RunConfig):
    data: tuple[WeightedDataset, ...] = ()
    validation: DatasetConfig | None = None
    protocol: Protocol = Protocol()
    """How `validation` is scored."""
    submission: SubmissionConfig = SubmissionConfig()
    crop: Protocol | None = None
    """Which points of a training pair are kept."""
    augment: Augmentation = Augmentation()
    model: FlowConfig = FlowConfig()
    """With `start_from`, omitted keys keep the values of those weights."""
    start_from: Path | None = None
    """Flow weights to start from: a file, or the shipped `default`, `sim` or `weak`."""
    segmenter: Path | None = None
    """Weights for the backbone and the background head alone: a background or flow file, or a shipped name."""
    freeze_segmenter: bool = False
    cache_clusters: bool = False
    """Cache the clusters of each pair in the `train.reuse` pool, so that later epochs skip the frozen segmenter."""
    pseudo_labels: PseudoLabelConfig | None = None
    """If set, each data set without flow labels gets them from a geometric fit against the neighboring scans."""
    displace_clusters: float = Field(default=0.0, ge=0, le=1)
    """The probability, at each step, that a static foreground cluster gets a random motion with exact flow."""
    masks: Literal["predicted", "true"] = "predicted"
    """What is clustered in training."""
    mask_noise: NonNegativeFloat = 0.0
    """The maximum noise on the foreground logits that are clustered, so that the updates learn not to rely on them."""
    objects_per_pair: PositiveInt | None = None
    """For a pair with fully known flow, train on this many objects, sampled at each step."""
    true_ego_motion_fraction: float = Field(default=0.5, ge=0, le=1)
    """The fraction of pairs with poses that use them, as inference does when given poses. The others are registered."""
    ego_motion_noise: NonNegativeFloat = 0.0
    """The maximum error in meters that is added to each pair's ego-motion, so that the updates learn to tolerate it."""
    losses: LossWeights = LossWeights()
    engine: EngineName = "auto"

    def inherit_settings(self, saved_config_path: Path | None = None, /) -> Self:
        if not self.start_from:
            return self
        if saved_config_path:
            inherited = load_config(type(self), saved_config_path).model
        else:
            inherited = FlowNetwork.from_file(self.start_from, allow_plugins=self.collect_allowed_plugins()).config
        tree = self.model_dump(mode="json") | {"model": inherited.model_dump(mode="json")}
        changes = {"model": self.model.model_dump(mode="json", exclude_unset=True)}
        merged = build_config(type(self), tree, f"the configuration with start_from={self.start_from}", [changes])
        return self.model_copy(update={"model": merged.model})

    def match_exported_weights(self, weights_path: Path, /) -> Self:
        segmenter = self.segmenter or self.start_from
        if segmenter and has_other_segmenter(segmenter, weights_path, self.collect_allowed_plugins()):
            return self.model_copy(update={"segmenter": weights_path})
        return self

    @model_validator(mode="before")
    @classmethod
    def _read_yaml_true_as_text(cls, values: object) -> object:
        return values | {"masks": "true"} if isinstance(values, dict) and values.get("masks") is True else values

    @model_validator(mode="after")
    def _validate_frozen_segmenter(self) -> Self:
        if self.freeze_segmenter and not (self.segmenter or self.start_from):
            raise ValueError("freeze_segmenter needs trained weights, from segmenter or start_from")
        if self.cache_clusters and not (self.freeze_segmenter and self.train.reuse):
            raise ValueError("cache_clusters needs freeze_segmenter, and a pool size in train.reuse")
        if self.pseudo_labels and not (self.segmenter or self.start_from):
            raise ValueError("pseudo_labels needs a trained segmenter, from segmenter or start_from")
        return self

    @model_validator(mode="after")
    def _validate_paper_architecture(self) -> Self:
        settings = {
            f"losses.{name}": self.losses.get_weight(name) for name in ("supervised", "choice", "decision", "match")
        }
        settings |= {name: getattr(self, name) for name in ("cache_clusters", "displace_clusters", "pseudo_labels")}
        if self.model.architecture == "paper" and (keys := [key for key, value in settings.items() if value]):
            raise ValueError(
                f"model.architecture=paper trains only with the paper's losses, so disable {', '.join(keys)}"
            )
        return self
