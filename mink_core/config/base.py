"""The base class of every configuration section."""

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """An immutable section that rejects unknown keys and non-finite numbers."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
