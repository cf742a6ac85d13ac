"""`mink-flow adapt`."""

from mink_core.cli.option_groups import expand_option_groups
from mink_core.cli.options import TrainingOptions


@expand_option_groups
def adapt(options: TrainingOptions) -> None:
    """Adapt the segmenter and the updates to the unlabeled scans of a new sensor."""
    from mink_flow.training.adaptation import FlowAdaptationConfig, FlowAdaptationTask

    options.run_training(FlowAdaptationTask, FlowAdaptationConfig)
