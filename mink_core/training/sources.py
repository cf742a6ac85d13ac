"""An entry of the `data` list in a task's configuration."""

from pydantic import NonNegativeFloat

from mink_core.config.base import Settings
from mink_core.datasets import DatasetConfig


class WeightedDataset(Settings):
    dataset: DatasetConfig
    weight: NonNegativeFloat = 1.0
    """Sampling weight, relative to the other entries."""
