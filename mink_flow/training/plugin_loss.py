"""The base class of the losses under `losses.plugins`."""

from torch import Tensor, nn

from mink_flow.pipeline import SceneMotion
from mink_flow.training.targets import PatchTargets


class FlowLoss(nn.Module):
    """Its constructor gets the plug-in's `options`. Its parameters are trained and checkpointed, but not exported."""

    def forward(self, motion: SceneMotion, targets: PatchTargets) -> Tensor:
        """Return a scalar for a batch of pairs.

        `motion.states` has every iteration's hypotheses, and `motion.final` each cluster's best. A state's rows are
        the patches `state.hypotheses.patch_indices`, which index `targets` and `targets.clusters.patches`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define forward(motion, targets).")
