"""The configuration without `classes`, which trains the segmentation network on background and foreground only."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import Field, NonNegativeInt

from mink_core.datasets import DatasetConfig
from mink_core.scan import Scan
from mink_core.sparse.engines import EngineName
from mink_core.training.augmentation import Augmentation
from mink_core.training.settings import RunConfig
from mink_core.training.sources import WeightedDataset
from mink_seg.config import SegmentationRunConfig
from mink_seg.data import LabeledData, TrainingData
from mink_seg.labels.label_map import FOREGROUND_NUMBERING, LabelMap
from mink_seg.models.foreground import ForegroundConfig
from mink_seg.training.semantic import SemanticTask


class ForegroundRunConfig(RunConfig):
    data: tuple[WeightedDataset, ...] = Field(min_length=1)
    validation: DatasetConfig | None = None
    augment: Augmentation = Augmentation()
    paste: NonNegativeInt = 0
    """Maximum number of objects that copy-paste augmentation adds to each scan."""
    model: ForegroundConfig = ForegroundConfig()
    start_from: Path | None = None
    """The initial weights: a file that a configuration without `classes` trained."""
    engine: EngineName = "auto"

    def convert_to_segmentation_config(self) -> SegmentationRunConfig:
        converted = {
            "classes": Path(FOREGROUND_NUMBERING),
            "data": tuple(TrainingData(dataset=entry.dataset, weight=entry.weight) for entry in self.data),
            "validation": self.validation and LabeledData(dataset=self.validation),
            "model": self.model.build_network_config().model,
        }
        return SegmentationRunConfig.model_validate(dict(self) | converted)


class ForegroundTask(SemanticTask):
    def __init__(self, config: ForegroundRunConfig) -> None:
        super().__init__(config.convert_to_segmentation_config())


def open_labeled_scans(config: DatasetConfig) -> Sequence[Scan]:
    """Open the scans of a data set, whose `labels` are then 0 for background and 1 for foreground."""
    return LabeledData(dataset=config).open(LabelMap.load(FOREGROUND_NUMBERING))
