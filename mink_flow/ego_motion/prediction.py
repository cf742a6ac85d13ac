"""What stands in for the ego-motion along a direction that two scans do not determine, as in a bare tunnel."""

from typing import NamedTuple

import numpy as np

from mink_core.errors import InputError
from mink_core.registration.observability import UncertainPose
from mink_flow.frames.window import PairPrior, convert_to_canonical, convert_to_input


class EgoMotionPrediction(NamedTuple):
    """A stream's last velocity, continued over the next pair."""

    motion: np.ndarray
    """(4, 4): target_from_source between the input frames."""
    std: float
    """In meters."""


def resolve_ego_motion(
    registered: UncertainPose, pair: PairPrior, prediction: EgoMotionPrediction | None, max_std: float,
    checked_pair_name: str | None,
) -> tuple[np.ndarray, np.ndarray | None]:  # fmt: skip
    """Return the covariance (6, 6) along the source's input axes, and the ego-motion if `prediction` changed it.

    `registered` is between the canonical frames. With a `checked_pair_name`, an undetermined direction without a
    prediction raises InputError.
    """
    directions, stds = registered.find_undetermined_directions(max_std)
    input_from_canonical, ego_motion = pair.source.transforms.canonical_from_input[:3, :3].T, None
    if len(directions) and prediction:
        predicted = convert_to_canonical(pair.source, pair.target, prediction.motion)
        registered = registered.replace_directions(directions, predicted, prediction.std)
        ego_motion = convert_to_input(pair.source, pair.target, registered.pose)
    elif len(directions) and checked_pair_name:
        names = [_describe_direction(direction, input_from_canonical) for direction in directions]
        description = " or ".join(names) if len(names) < 3 else "in any horizontal direction"
        raise InputError(
            f"{checked_pair_name} do not determine the ego-motion {description}: too little static structure "
            f"constrains it, and its standard deviation is {stds[0]:.2g} m (the maximum is {max_std:g} m). Give the "
            "scans' poses (--poses, or ego_motion in Python); a stationary sensor's are the identity."
        )
    rotation = np.kron(np.eye(2), input_from_canonical)
    return rotation @ registered.covariance @ rotation.T, ego_motion


def _describe_direction(direction: np.ndarray, input_from_canonical: np.ndarray) -> str:
    translation = input_from_canonical[:, :2] @ direction[:2]
    if abs(direction[2]) > 2 * np.linalg.norm(translation):
        return "about the vertical"
    sign = np.sign(translation[np.abs(translation).argmax()])
    x, y, z = np.round(sign * translation / np.linalg.norm(translation), 2) + 0.0
    return f"along the direction ({x:.2f}, {y:.2f}, {z:.2f})"
