"""The configuration of a simulated drive. All other parameters are sampled from the seed."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from mink_core.config.base import Settings

SensorName = Literal["hdl64", "hdl32", "vlp16", "ouster", "horizon", "stacked", "bumpers", "sectors"]
SceneName = Literal["city", "suburb", "car_park", "motorway", "tunnel", "indoor"]
TrafficName = Literal["normal", "dense", "fast"]
WeatherName = Literal["clear", "rain", "snow", "spray"]

ENCLOSED_SCENE_NAMES = ("tunnel", "indoor")


def _validate_bounds(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError(f"the lower bound {bounds[0]:g} exceeds the upper bound {bounds[1]:g}")
    return bounds


_BOUNDS_VALIDATOR = AfterValidator(_validate_bounds)
_Count = Annotated[int, Field(ge=4)]
_RateHz = Annotated[float, Field(ge=1, le=100)]
_SpeedMps = Annotated[float, Field(ge=0, le=60)]
_RangeM = Annotated[float, Field(ge=10, le=130)]
_AirborneFraction = Annotated[float, Field(ge=0, le=0.3)]
_ReturnCount = Annotated[int, Field(ge=1, le=10)]


class SimulatorConfig(Settings):
    """Sampling bounds and sensor effects. Each tuple is (minimum, maximum); equal bounds fix the value."""

    sensor: SensorName | Literal["random"] = "random"
    scene: SceneName | Literal["random"] = "random"
    """`random` samples city, suburb, car_park or motorway."""
    beams: Annotated[tuple[_Count, _Count], _BOUNDS_VALIDATOR] = (16, 128)
    """The beam count of each LiDAR unit is clipped to these bounds."""
    columns: Annotated[tuple[_Count, _Count], _BOUNDS_VALIDATOR] = (512, 2200)
    """The number of azimuth steps per revolution is clipped to these bounds."""
    rate_hz: Annotated[tuple[_RateHz, _RateHz], _BOUNDS_VALIDATOR] = (2.0, 20.0)
    ego_speed: Annotated[tuple[_SpeedMps, _SpeedMps], _BOUNDS_VALIDATOR] = (0.0, 35.0)
    """Mean speed of the ego vehicle, in m/s."""
    max_range: Annotated[tuple[_RangeM, _RangeM], _BOUNDS_VALIDATOR] = (60.0, 110.0)
    """Maximum range of the sensor, in meters."""
    sensor_frame: bool = False
    """Always put the scan origin at the sensor. If False, 45% of drives have it near the ground instead."""
    range_noise: bool = True
    """Add range noise, per-beam calibration errors, mixed pixels and outliers."""
    missing_returns: bool = True
    """Drop rays depending on range, material and incidence angle."""
    sweep_timing: bool = True
    """Cast each column at its own time within the sweep. If False, all rays have the scan's timestamp."""
    compensated_share: float = Field(default=0.8, ge=0, le=1)
    """Fraction of drives whose scans are deskewed, that is, compensated for the ego-motion within the sweep."""

    traffic: TrafficName = "normal"
    """`dense` has long vehicles beside the ego vehicle at its speed, and jams. `fast` has vehicles at 35 to 70 m/s."""
    featureless_fraction: float = Field(default=0.3, ge=0, le=1)
    """Fraction of tunnels with a constant cross-section and no fixtures, along which motion is unobservable."""
    mount: Literal["vehicle", "roadside"] = "vehicle"
    """`roadside` is a stationary, tilted sensor on a mast of 3 to 7 m. It ignores ego_speed."""
    subtract_background: bool = False
    """Keep only the points on vehicles, riders and pedestrians, unless fewer than 200 points would remain."""
    horizontal_fov_deg: float | None = Field(default=None, ge=10, le=360)
    """If set, the rig has only its first LiDAR unit, which covers this angle around the forward direction."""
    weather: WeatherName = "clear"
    """Any other value than `clear` adds airborne returns and shortens the range."""
    airborne_fraction: Annotated[tuple[_AirborneFraction, _AirborneFraction], _BOUNDS_VALIDATOR] = (0.0, 0.1)
    """Fraction of the points that are airborne returns, unless the weather is clear."""
    returns_per_beam: Annotated[tuple[_ReturnCount, _ReturnCount], _BOUNDS_VALIDATOR] = (1, 1)
    hard_fraction: float = Field(default=0.0, ge=0, le=1)
    """Fraction of drives that get one or two random entries of HARD_SCENES."""

    @model_validator(mode="after")
    def _validate_mount(self) -> Self:
        if self.mount == "roadside" and self.scene in ENCLOSED_SCENE_NAMES:
            raise ValueError(f"mount=roadside requires an outdoor scene, but scene={self.scene}")
        return self
