"""The SemanticKITTI label ids that the simulator outputs."""

from enum import IntEnum


class Label(IntEnum):
    UNLABELED = 0
    OUTLIER = 1
    CAR = 10
    BICYCLE = 11
    BUS = 13
    MOTORCYCLE = 15
    TRUCK = 18
    OTHER_VEHICLE = 20
    PERSON = 30
    BICYCLIST = 31
    MOTORCYCLIST = 32
    ROAD = 40
    PARKING = 44
    SIDEWALK = 48
    OTHER_GROUND = 49
    BUILDING = 50
    FENCE = 51
    OTHER_STRUCTURE = 52
    VEGETATION = 70
    TRUNK = 71
    TERRAIN = 72
    POLE = 80
    TRAFFIC_SIGN = 81
    OTHER_OBJECT = 99

    @property
    def is_foreground(self) -> bool:
        """Whether this is a vehicle, rider or pedestrian class, regardless of the object's motion."""
        return Label.CAR <= self <= Label.MOTORCYCLIST


DYNAMIC_LABEL_IDS = {
    Label.CAR: 252,
    Label.BICYCLIST: 253,
    Label.PERSON: 254,
    Label.MOTORCYCLIST: 255,
    Label.BUS: 257,
    Label.TRUCK: 258,
    Label.OTHER_VEHICLE: 259,
}
"""The id that replaces an object's label when its speed is nonzero."""
