"""The input of the flow modes: a scan pair with its estimate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mink_core.errors import InputError
from mink_core.geometry.transforms import compute_rigid_flow, invert_transform
from mink_core.visualization.colors import Colormap
from mink_core.visualization.extent import ViewExtent
from mink_core.visualization.layers import Arrows, Layer, Panel, Points
from mink_core.visualization.shading import compute_height_shading
from mink_flow.result import FlowResult

_ARROW_DURATION_S = 0.5
"""A velocity arrow shows the displacement in this time."""


@dataclass(frozen=True, eq=False)
class FlowFrame:
    source: np.ndarray
    """(N, 3) points in meters, in the source frame."""
    target: np.ndarray | None
    """(M, 3) points in meters, in the target frame."""
    unchecked_result: FlowResult
    """Its `known` is False if registration failed. The scans can still be displayed."""
    ground_truth_flow: np.ndarray | None = None
    """(N, 3) in meters, NaN where unlabeled."""
    compute_iteration_flows: Callable[[], Sequence[np.ndarray]] | None = None
    """Returns the flow (N, 3) before the first iteration and after each iteration."""

    def __post_init__(self) -> None:
        if len(self.source) != (point_count := len(self.unchecked_result.flow)):
            raise InputError(f"The result has {point_count} points, but its source scan has {len(self.source)}.")

    @property
    def result(self) -> FlowResult:
        """The estimate. Raises InputError if it is unknown."""
        if not self.unchecked_result.known:
            raise InputError(self.unchecked_result.problem or "This pair has no estimate.")
        return self.unchecked_result

    @property
    def has_ground_truth(self) -> bool:
        return self.ground_truth_flow is not None and bool(np.isfinite(self.ground_truth_flow).any())

    @cached_property
    def iteration_flows(self) -> Sequence[np.ndarray]:
        if self.compute_iteration_flows is None:
            raise InputError("A saved result does not contain the flow of each iteration: view the scans instead.")
        return self.compute_iteration_flows()

    @cached_property
    def height_shading(self) -> np.ndarray:
        """Gray colors (N, 3) for the source points."""
        return compute_height_shading(self.source)

    @cached_property
    def point_velocities(self) -> np.ndarray:
        """The ego-motion-compensated velocities (N, 3) in m/s, in the source frame."""
        result, velocities = self.result, np.zeros((len(self.source), 3))
        source_from_target = invert_transform(result.ego_motion)
        for rigid_object in result.objects:
            if rigid_object.velocity.any():
                point_mask = result.object_id == rigid_object.id
                displacements = compute_rigid_flow(source_from_target @ rigid_object.transform, self.source[point_mask])
                velocities[point_mask] = displacements / result.dt
        return velocities

    def build_panel(
        self, title: str, layers: Sequence[Layer], colormap: Colormap | None = None, caption: str = ""
    ) -> Panel:
        """Return a panel with the extent that all modes of this frame share."""
        return Panel(title, layers, self._extent.center, self._extent.radius, colormap, caption)

    @cached_property
    def _extent(self) -> ViewExtent:
        return ViewExtent.from_panels([Panel("", [Points(self.source), build_velocity_arrows(self.unchecked_result)])])


def build_velocity_arrows(result: FlowResult) -> Arrows:
    """Return an arrow for each dynamic object, from the top center of its box, where its points cannot occlude it."""
    dynamic_objects = result.movers
    top_centers = [rigid_object.centre + rigid_object.size * (0, 0, 0.5) for rigid_object in dynamic_objects]
    velocities = np.reshape([rigid_object.velocity for rigid_object in dynamic_objects], (-1, 3))
    return Arrows(
        np.reshape(top_centers, (-1, 3)),
        velocities * _ARROW_DURATION_S,
        label=f"displacement in {_ARROW_DURATION_S:g} s",
        annotations=[f"{speed:.1f} m/s" for speed in np.linalg.norm(velocities, axis=1)],
    )
