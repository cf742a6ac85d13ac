"""One reader per data set. The `open()` method of each configuration returns lazily loaded scans and pairs."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from mink_core.datasets.alignment import check_poses
from mink_core.datasets.av2 import Av2Config
from mink_core.datasets.dataset import Dataset, LazySequence
from mink_core.datasets.directory import FolderConfig
from mink_core.datasets.kitti import KittiOdometryConfig, SemanticKittiConfig, SemanticPossConfig, SynLidarConfig
from mink_core.datasets.kitti_tracking import KittiTrackingConfig
from mink_core.datasets.nuscenes import NuScenesConfig
from mink_core.datasets.pairs import PairsConfig
from mink_core.datasets.plugin import PluginDatasetConfig, add_plugin_kind
from mink_core.datasets.preprocessed import PreprocessedConfig
from mink_core.datasets.simulator import SimulatorDatasetConfig
from mink_core.datasets.squeezeseg import SqueezeSegConfig
from mink_core.datasets.tracked_boxes import TrackedBoxesConfig
from mink_core.datasets.waymo import WaymoConfig

DatasetConfig = Annotated[
    Av2Config
    | FolderConfig
    | KittiOdometryConfig
    | KittiTrackingConfig
    | NuScenesConfig
    | PairsConfig
    | PluginDatasetConfig
    | PreprocessedConfig
    | SemanticKittiConfig
    | SemanticPossConfig
    | SimulatorDatasetConfig
    | SqueezeSegConfig
    | SynLidarConfig
    | TrackedBoxesConfig
    | WaymoConfig,
    Field(discriminator="kind"),
    BeforeValidator(add_plugin_kind),
]

__all__ = [
    "Av2Config",
    "Dataset",
    "DatasetConfig",
    "FolderConfig",
    "KittiOdometryConfig",
    "KittiTrackingConfig",
    "LazySequence",
    "NuScenesConfig",
    "PairsConfig",
    "PluginDatasetConfig",
    "PreprocessedConfig",
    "SemanticKittiConfig",
    "SemanticPossConfig",
    "SimulatorDatasetConfig",
    "SqueezeSegConfig",
    "SynLidarConfig",
    "TrackedBoxesConfig",
    "WaymoConfig",
    "check_poses",
]
