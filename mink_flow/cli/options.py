"""The options that several `mink-flow` commands have in common."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from typer import Option

from mink_core.cli.options import InferenceOptions

if TYPE_CHECKING:
    from mink_flow.estimator import FlowEstimator

Weights = Annotated[str, Option(help="A weight file, or the shipped `default`, `sim` or `weak`.")]


@dataclass(frozen=True)
class EstimatorOptions(InferenceOptions):
    weights: Weights = "default"

    def load_estimator(self) -> "FlowEstimator":
        from mink_flow.estimator import FlowEstimator

        return FlowEstimator.load(
            self.weights, self.device, self.engine, self.checks, allow_plugins=self.allow_plugins or ()
        )
