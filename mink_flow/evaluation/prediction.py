"""The interface between an estimator and the evaluation."""

import typing
from collections.abc import Callable

import numpy as np

from mink_core.errors import InputError
from mink_core.scan import ScanPair


class Prediction(typing.Protocol):
    @property
    def flow(self) -> np.ndarray:
        """(N, 3) meters, including ego-motion."""

    @property
    def ego_motion(self) -> np.ndarray:
        """(4, 4) target_from_source."""

    @property
    def foreground(self) -> np.ndarray:
        """(N,) probabilities."""

    @property
    def dynamic(self) -> np.ndarray:
        """(N,) booleans."""


Predict = Callable[[ScanPair], Prediction]


def validate_prediction_shapes(prediction: Prediction, pair: ScanPair) -> None:
    """Raise InputError unless `prediction` has one entry per source point of `pair`."""
    point_count = len(pair.source.points)
    shapes = {"flow": (point_count, 3), "ego_motion": (4, 4), "foreground": (point_count,), "dynamic": (point_count,)}
    for name, expected in shapes.items():
        if (actual := np.shape(getattr(prediction, name))) != expected:
            raise InputError(f"The predicted {name} of {pair.name} has shape {actual}, but {expected} is expected.")
