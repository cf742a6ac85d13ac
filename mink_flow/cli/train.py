"""`mink-flow train`."""

from mink_core.cli.option_groups import expand_option_groups
from mink_core.cli.options import TrainingOptions


@expand_option_groups
def train(options: TrainingOptions) -> None:
    """Train or fine-tune the flow network."""
    from mink_flow.training.config import FlowRunConfig
    from mink_flow.training.task import FlowTask

    options.run_training(FlowTask, FlowRunConfig)
