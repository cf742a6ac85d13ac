"""The runs of the adaptation study and their files. Importing this module does not import torch."""

import re
from dataclasses import dataclass
from pathlib import Path

CONFIG_DIRECTORY = Path(__file__).parents[2] / "configs/seg/study"
WARM_START_CONFIGS = {"voxels": "warm_start", "salsanext": "range_image", "squeezeseg_v2": "squeezeseg_v2"}
"""The configuration that trains the initial weights of each network."""


@dataclass(frozen=True)
class Study:
    output_directory: Path
    overrides: tuple[str, ...]
    warm_start_overrides: tuple[str, ...]
    sample_count: int
    """The size of the sample pool of a run. That of a warm start is twice as large."""

    def get_warm_start_path(self, network: str) -> Path:
        return self.output_directory / "warm_starts" / f"{network}.safetensors"


@dataclass(frozen=True)
class Run:
    method: str
    """[NETWORK/]CONFIG, followed by any space-separated overrides: `squeezeseg_v2/asm`, or `asm adapt.keep_rate=.5`."""
    seed: int

    @property
    def network(self) -> str:
        return self.method.split()[0].rpartition("/")[0] or "voxels"

    @property
    def config_path(self) -> Path:
        return CONFIG_DIRECTORY / f"{self.method.split()[0].rpartition('/')[2]}.yaml"

    @property
    def overrides(self) -> list[str]:
        return [*self.method.split()[1:], f"train.seed={self.seed}"]

    @property
    def name(self) -> str:
        return re.sub(r"[^\w.]+", "-", f"{self.method}-{self.seed}")

    def get_scores_path(self, study: Study, split: str) -> Path:
        """`split` is `validation` or `tuning`. The tuning scores are written last, and mark the run as finished."""
        return study.output_directory / "scores" / split / f"{self.name}.json"
