"""Scene objects: a mesh or a porous volume, with a scale, a label and an optional animation."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from mink_core.simulation.labels import Label
from mink_core.simulation.meshes.assets import MeshAsset, MeshGenerator, get_mesh_asset
from mink_core.simulation.meshes.people import GAIT_FRAME_COUNT


@dataclass(frozen=True)
class PorousVolume:
    """Foliage or wire mesh that partially occupies a unit cube, whose bottom face is centered on the origin."""

    density: float
    """Mean fraction of occupied cells. Above 1, it also shortens the ray marching step, as for a dense hedge."""
    roundness: float
    """The outline, from 0 for a box to 1 for an ellipsoid."""

    bounds: ClassVar[np.ndarray] = np.array([[-0.5, -0.5, 0.0], [0.5, 0.5, 1.0]])
    footprint: ClassVar[tuple[float, float]] = (1.0, 1.0)


@dataclass(frozen=True)
class GaitAnimation:
    """A walking or pedaling cycle of GAIT_FRAME_COUNT meshes."""

    generator: MeshGenerator
    variant: int
    frequency_hz: float
    initial_phase: float
    """Fraction of the cycle at time 0."""


@dataclass
class SceneObject:
    """The geometry and attributes of an object. Its pose is defined separately, by a `MotionPath`."""

    shape: MeshAsset | PorousVolume
    label: Label
    scale: tuple[float, float, float] = (1.0, 1.0, 1.0)
    z_offset_m: float = 0.0
    """Height of the object's origin above the terrain."""
    follows_slope: bool = False
    """Whether the object takes its roll and pitch from the terrain. If False, its z axis is vertical."""
    paint_drop_probability: float = 0.0
    """Base ray drop probability of its triangles of Material.PAINT."""
    animation: GaitAnimation | None = None

    @property
    def length(self) -> float:
        return self.scale[0] * self.shape.footprint[0]

    @property
    def width(self) -> float:
        return self.scale[1] * self.shape.footprint[1]

    def get_shape(self, time: float) -> MeshAsset | PorousVolume:
        """Return the animation frame at `time` seconds, or `shape` if there is no animation."""
        if self.animation is None:
            return self.shape
        phase = (self.animation.initial_phase + time * self.animation.frequency_hz) % 1
        return get_mesh_asset(self.animation.generator, self.animation.variant, int(phase * GAIT_FRAME_COUNT))
