"""The flow model's settings. They are stored with its weights."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from mink_core.config.base import Settings
from mink_core.config.plugins import Plugin
from mink_core.registration.config import RegistrationConfig
from mink_seg.models.foreground import ForegroundConfig

DYNAMIC_SPEED_M_S = 0.5
"""The minimum speed over the ground of a dynamic object, as in Argoverse 2."""
MAX_DT_S = 2.0
"""The longest time step that two scans are matched across."""


class ClusterConfig(Settings):
    foreground_threshold: float = Field(default=0.08, gt=0, lt=1)
    """The minimum candidate score of a voxel. It is low, so that an uncertain vehicle stays in one piece."""
    cluster_threshold: float = Field(default=0.2, ge=0, lt=1)
    """The minimum mean candidate score of a cluster."""
    unexplained: bool = True
    """Whether to also cluster free-space violations, whatever their foreground probability."""
    eps: PositiveFloat = 0.75
    min_samples: PositiveInt = 5
    min_points: PositiveInt = 10
    height_scale: float = Field(default=0.5, gt=0, le=1)
    """Scales z before DBSCAN, so that the rings on a far object stay connected."""
    scrap_reach: NonNegativeFloat = 1.5
    """A noise voxel whose score exceeds `cluster_threshold` joins the nearest cluster within this many meters."""
    match_distance: PositiveFloat = 0.3
    """In meters. A voxel with a neighbor this near in the other scan, under the ego-motion, may be static."""
    min_free_depth: float = Field(default=0.5, gt=0, lt=1)
    """In meters. Without such a neighbor, it violates free space if the other scan's rays end this far behind it."""
    ego_vehicle_extent: tuple[PositiveFloat, PositiveFloat] = (4.2, 1.6)
    """In meters from the origin, along and across the direction of travel: where the ego vehicle's returns can be."""
    dbscan: Literal["builtin", "scikit-learn"] = "builtin"
    """Both give the same clusters. scikit-learn runs on the host."""


class TrackingConfig(Settings):
    acceleration_std: PositiveFloat = 4.0
    """Of an object, in m/s^2: the process noise of its velocity filter."""
    innovation_gate: PositiveFloat = 8.0
    """In standard deviations. A measurement that is farther from the prediction replaces it."""
    match_distance: PositiveFloat = 0.6
    """In meters, between a cluster's patch and a track's."""
    gap_factor: float = Field(default=2.5, gt=1)
    """After a time step that is this many times as long as the previous one, tracks restart."""


class FlowConfig(Settings):
    architecture: Literal["patch", "paper"] = "patch"
    """What estimates the clusters' motions: this project's network on patches, or the network of Dong et al."""
    background: ForegroundConfig = ForegroundConfig()
    clusters: ClusterConfig = ClusterConfig()
    registration: RegistrationConfig = RegistrationConfig()
    tracking: TrackingConfig = TrackingConfig()
    ego_motion: Literal["registered", "refitted", "learned"] = "registered"
    """`registered` is geometric. `learned` makes the background one more cluster; `refitted` does both."""
    ground_clearance: float | None = 0.25
    """Background below this height in meters is not matched, because its scan rings travel with the sensor."""
    initial_flow: Literal["votes", "mean"] = "votes"
    """Hough voting for several translations of each cluster, or the all-pairs correlation's weighted mean."""
    max_speed: PositiveFloat = 40.0
    """In m/s. Times `dt`, it is the search radius of the initial flow."""
    updates: Literal["error", "cost_volume"] = "error"
    """The input of each update: alignment residuals, or a cost volume that is rebuilt at the warped points."""
    update_module: Plugin | None = None
    """Replaces the recurrent update: a subclass of `RecurrentUpdate` or, for architecture=paper, of `PaperUpdate`."""
    iterations: NonNegativeInt = 4
    decide_static: bool = True
    """Whether an object that is classified as static gets exactly the ego-motion."""
    descriptor_width: PositiveInt = 32
    hidden_width: PositiveInt = 64
    center_count: int = Field(default=1024, ge=128, multiple_of=64)
    """The number of farthest-point samples of each scan that the `paper` architecture updates."""

    @model_validator(mode="after")
    def _validate_paper_architecture(self) -> Self:
        if self.architecture == "paper" and (self.initial_flow != "mean" or self.decide_static):
            raise ValueError(
                "architecture=paper requires initial_flow=mean and decide_static=false, but they are "
                f"{self.initial_flow} and {str(self.decide_static).lower()}; see configs/flow/paper.yaml"
            )
        return self

    @property
    def is_capturable(self) -> bool:
        """Whether the motion stage runs without a step on the host, as a CUDA graph requires."""
        return self.clusters.dbscan == "builtin" and self.architecture != "paper"
