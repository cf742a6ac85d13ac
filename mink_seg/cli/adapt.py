"""`mink-seg adapt`."""

from mink_core.cli.option_groups import expand_option_groups
from mink_core.cli.options import TrainingOptions


@expand_option_groups
def adapt(options: TrainingOptions) -> None:
    """Adapt a semantic segmenter from labeled `data` to the unlabeled scans of a `target`."""
    from mink_seg.adaptation.semantic import SemanticAdaptationTask
    from mink_seg.config import SegmentationRunConfig

    options.run_training(SemanticAdaptationTask, SegmentationRunConfig)
