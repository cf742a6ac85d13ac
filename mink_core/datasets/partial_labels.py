"""Partial labels: IDs outside SemanticKITTI's numbering, each of which stands for a set of its classes."""

from dataclasses import replace
from enum import IntEnum

from mink_core.datasets.labels import SEMANTICKITTI, SEMANTICKITTI_IDS


class PartialLabel(IntEnum):
    FOREGROUND = 1000
    VEHICLE = 1001
    LARGE_VEHICLE = 1002
    RIDER = 1003
    PERSON_OR_RIDER = 1004
    BACKGROUND = 1010
    GROUND = 1011
    STRUCTURE = 1012


_LARGE_VEHICLE_IDS, _RIDER_IDS = (13, 16, 18, 20), (31, 32)
_VEHICLE_IDS = (10, *_LARGE_VEHICLE_IDS)
_STRUCTURE_IDS = (50, 51, 52, 70, 71, 80, 81, 99)

CANDIDATE_IDS: dict[int, tuple[int, ...]] = {
    PartialLabel.FOREGROUND: (*_VEHICLE_IDS, 11, 15, 30, *_RIDER_IDS),
    PartialLabel.VEHICLE: _VEHICLE_IDS,
    PartialLabel.LARGE_VEHICLE: _LARGE_VEHICLE_IDS,
    PartialLabel.RIDER: _RIDER_IDS,
    PartialLabel.PERSON_OR_RIDER: (30, *_RIDER_IDS),
    PartialLabel.BACKGROUND: (*SEMANTICKITTI.ground, *_STRUCTURE_IDS),
    PartialLabel.GROUND: tuple(SEMANTICKITTI.ground),
    PartialLabel.STRUCTURE: _STRUCTURE_IDS,
}
"""The SemanticKITTI IDs, one of which is the class of a point with that partial label."""

SEMANTICKITTI_WITH_PARTIAL_LABELS = replace(
    SEMANTICKITTI,
    foreground=(
        *SEMANTICKITTI.foreground,
        *(label for label, ids in CANDIDATE_IDS.items() if set(ids) <= set(SEMANTICKITTI.foreground)),
    ),
    ground=(*SEMANTICKITTI.ground, PartialLabel.GROUND),
    valid_ids=(*SEMANTICKITTI_IDS, *PartialLabel),
)
