"""Domain adaptation of the semantic segmentation network."""

from pathlib import Path

from mink_core.errors import InputError
from mink_core.sparse.engines import select_engine
from mink_seg.adaptation.task import AdaptationTask
from mink_seg.config import SegmentationRunConfig, create_initial_network
from mink_seg.training.semantic import open_labeled_sources


class SemanticAdaptationTask(AdaptationTask):
    def __init__(self, config: SegmentationRunConfig) -> None:
        if config.target is None:
            raise InputError("The configuration has no `target`, but adaptation needs an unlabeled target data set.")
        if config.start_from is None and config.adapt.teacher:
            raise InputError(
                "start_from is not set, but adapt.teacher=true needs trained weights: run `mink-seg train` with this "
                "configuration, then add start_from=runs/NAME/weights.safetensors."
            )
        network = create_initial_network(config)
        classes = network.config.classes
        engine = select_engine(config.engine, config.train.device)
        sources = open_labeled_sources(config, classes)
        super().__init__(
            network, classes.names, sources, config.target, config.adapt, config.augment, config.sector, engine
        )
        # The exported network shares its modules with the student, and includes the learned mask.
        self.network = self.checkpoint_modules["network"] = network.derive_network(classes, self.student.mask)

    def export(self, path: Path) -> None:
        self.network.save(path)
