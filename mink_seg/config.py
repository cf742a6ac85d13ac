"""The run configuration of semantic segmentation, which `train`, `adapt`, `eval` and `view` share."""

from pathlib import Path

from pydantic import Field, NonNegativeFloat, NonNegativeInt

from mink_core.datasets import DatasetConfig
from mink_core.sparse.engines import EngineName
from mink_core.training.augmentation import Augmentation
from mink_core.training.settings import RunConfig
from mink_seg.adaptation_config import AdaptationConfig
from mink_seg.data import LabeledData, TrainingData
from mink_seg.evaluation.metrics import Scoring
from mink_seg.labels.label_map import LabelMap
from mink_seg.models.semantic import ModelConfig, SemanticConfig, SemanticNetwork
from mink_seg.models.voxels import VoxelModelConfig


class SegmentationRunConfig(RunConfig):
    classes: Path
    """The name of a shipped label map, or the path of a label map file."""
    data: tuple[TrainingData, ...] = ()
    """The labeled training data sets. In adaptation, they are the source domain."""
    target: DatasetConfig | None = None
    """The target domain of adaptation. Its label files are never opened."""
    adapt: AdaptationConfig = AdaptationConfig()
    validation: LabeledData | None = None
    scoring: Scoring = Scoring()
    augment: Augmentation = Augmentation(remove_ground=0, narrow=0)
    sector: float = Field(default=360, ge=30, le=360)
    """Width in degrees of the random azimuth crop. Smaller crops fit more scenes in a batch of the same cost."""
    paste: NonNegativeInt = 0
    """Maximum number of objects that copy-paste augmentation adds to each scan."""
    paste_weights: dict[str, NonNegativeFloat] | None = None
    """The relative probability of pasting each class. Default: every foreground class, and small background objects."""
    mix: float = Field(default=0, ge=0, le=1)
    """Probability of replacing alternate bands of azimuth or range by those of a second training scan."""
    warp: float = Field(default=0, ge=0, le=0.2)
    """The strain of a smooth random deformation: the standard deviation of the relative change in length."""
    foreground_loss: NonNegativeFloat = 0.0
    """The weight of the foreground head's loss, which is added to the semantic loss."""
    cache_scans: bool = False
    """Keep each preprocessed training scan in a temporary directory, so that it is read or simulated only once."""
    model: ModelConfig | None = None
    """Defaults to the model of `start_from`, or to the voxel model if `start_from` is not set."""
    start_from: Path | None = None
    """The initial weights: a semantic weights file, or `default` for the shipped weights."""
    engine: EngineName = "auto"


def create_initial_network(config: SegmentationRunConfig) -> SemanticNetwork:
    """Load `config.start_from` with a head for `config.classes`, or initialize a network randomly if it is not set."""
    classes = LabelMap.load(config.classes)
    if config.start_from is None:
        return SemanticNetwork(SemanticConfig(classes=classes, model=config.model or VoxelModelConfig()))
    overrides = None
    if config.model:
        # A resumed run cannot tell a default from an explicit value, and the weights determine their input features.
        has_default_features = getattr(config.model, "extra_features", None) == VoxelModelConfig().extra_features
        overrides = {
            "model": config.model.model_dump(mode="json", exclude={"extra_features"} if has_default_features else None)
        }
    return SemanticNetwork.from_file(config.start_from, overrides, config.collect_allowed_plugins()).derive_network(
        classes
    )
