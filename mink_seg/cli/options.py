"""The options that several `mink-seg` commands have in common."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from typer import Option

from mink_core.cli.options import InferenceOptions

if TYPE_CHECKING:
    from mink_seg.segmenter import Segmenter

Weights = Annotated[str, Option(help="A weight file, or the shipped `default`.")]


@dataclass(frozen=True)
class SegmenterOptions(InferenceOptions):
    weights: Weights = "default"

    def load_segmenter(self) -> "Segmenter":
        from mink_seg.segmenter import Segmenter

        return Segmenter.load(
            self.weights, self.device, self.engine, self.checks, allow_plugins=self.allow_plugins or ()
        )
