"""`mink-seg train`."""

from mink_core.cli.option_groups import expand_option_groups
from mink_core.cli.options import TrainingOptions


@expand_option_groups
def train(options: TrainingOptions) -> None:
    """Train a semantic segmenter or, if the configuration has no `classes`, the foreground segmenter of scene flow."""
    from mink_core.config.tree import read_config_tree
    from mink_seg.config import SegmentationRunConfig
    from mink_seg.training.foreground import ForegroundRunConfig, ForegroundTask
    from mink_seg.training.semantic import SemanticTask

    if "classes" in read_config_tree(options.cfg):
        options.run_training(SemanticTask, SegmentationRunConfig)
    else:
        options.run_training(ForegroundTask, ForegroundRunConfig)
