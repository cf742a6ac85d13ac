"""The settings of registration."""

from pydantic import Field, PositiveFloat

from mink_core.config.base import Settings


class RegistrationConfig(Settings):
    max_speed: PositiveFloat = 45.0
    """Of the sensor, in m/s. Times `dt`, it is the search radius of the initial pose."""
    max_yaw_rate_deg: PositiveFloat = 90.0
    """Of the sensor, per second."""
    max_std: PositiveFloat = 0.08
    """In meters. The scans do not determine the ego-motion along a direction with a larger standard deviation."""
    max_violation_ratio: float = Field(default=0.5, gt=0, le=1)
    """Scans do not overlap if a larger fraction of their observed landmarks lies in the other scan's free space."""
    acceleration_std: PositiveFloat = 1.0
    """In m/s^2: how fast the uncertainty grows while a stream carries its velocity along an undetermined direction."""
