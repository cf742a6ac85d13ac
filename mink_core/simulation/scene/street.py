"""The street layout: lanes, roadsides and intersections, in meters in the street frame (see `motion`)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import cos, pi, sin

from numpy.random import Generator

from mink_core.simulation.config import ENCLOSED_SCENE_NAMES, SceneName
from mink_core.simulation.sampling import sample_choice, sample_sign
from mink_core.simulation.scene.motion import MotionPath

PARALLEL_PARKING_WIDTH_M = 2.2
PERPENDICULAR_PARKING_DEPTH_M = 5.4
PARKING_AISLE_WIDTH_M = 6.0
SIDE_STREET_LENGTH_M = 70.0
SIDE_STREET_LANE_WIDTH_M = 3.2
STRAIGHT_CURVATURE = 1e-8
"""In 1/m. The street frame requires a nonzero curvature."""
_MIN_ROADSIDE_LENGTH_M = 3
_LANE_COUNT_WEIGHTS: dict[SceneName, dict[int, float]] = {
    "city": {1: 4, 2: 4, 3: 1.2},
    "suburb": {1: 5, 2: 0.7},
    "car_park": {1: 5, 2: 0.7},
    "motorway": {2: 3, 3: 3, 4: 1},
}


@dataclass(frozen=True)
class RoadsideProfile:
    """The widths of the strips beside the lanes, in order from the lanes outward."""

    parking_width: float
    sidewalk_width: float
    setback: float
    """Distance from the sidewalk to the building line."""

    @property
    def curb_offset(self) -> float:
        """Distance from the lanes to the inner edge of the sidewalk."""
        return self.parking_width

    @property
    def property_line_offset(self) -> float:
        """Distance from the lanes to the outer edge of the sidewalk."""
        return self.parking_width + self.sidewalk_width

    @property
    def building_line_offset(self) -> float:
        """Distance from the lanes to the nearest facades."""
        return self.property_line_offset + self.setback


@dataclass(frozen=True)
class SideStreet:
    """A street that crosses the main street at right angles at `x`."""

    x: float
    half_width: float
    """Half of the total lane width, excluding the parking strips."""

    @property
    def curb_distance(self) -> float:
        """Distance from its center line to either curb."""
        return self.half_width + PARALLEL_PARKING_WIDTH_M


@dataclass(frozen=True)
class Roadside:
    """The area beside the lanes along one block. It starts at (x, y) on the edge of the lanes and runs along `yaw`.

    A position in it is a station (distance from the start) and an offset (distance from the lanes).
    """

    x: float
    y: float
    yaw: float
    side: int
    """1 if offsets increase to the left of the direction `yaw`, -1 if to the right."""
    length: float
    profile: RoadsideProfile

    def compute_position(self, station: float, offset: float) -> tuple[float, float]:
        """Convert a station and an offset to street-frame (x, y)."""
        cos_yaw, sin_yaw = cos(self.yaw), sin(self.yaw)
        return (
            self.x + station * cos_yaw - self.side * offset * sin_yaw,
            self.y + station * sin_yaw + self.side * offset * cos_yaw,
        )

    def make_pose(self, station: float, offset: float) -> MotionPath:
        """Return a static pose that is aligned with the roadside."""
        return MotionPath(*self.compute_position(station, offset), self.yaw)

    def sample_poses(
        self, rng: Generator, mean_spacing: float, min_offset: float, max_offset: float
    ) -> Iterator[MotionPath]:
        """Yield static poses from a Poisson process along the roadside, at uniformly distributed offsets."""
        for _ in range(rng.poisson(self.length / mean_spacing)):
            yield self.make_pose(rng.uniform(0, self.length), rng.uniform(min_offset, max_offset))


@dataclass(frozen=True)
class Street:
    """A two-way main street from x = start_x to x = end_x, with its side streets."""

    scene_name: SceneName
    start_x: float
    end_x: float
    max_range_m: float
    """Sensor range, which sets the lateral extent of the scene."""
    curvature: float
    """Curvature of the center line in the world frame, in 1/m; nonzero."""
    lane_count: int
    """Number of lanes per direction."""
    lane_width: float
    median_half_width: float
    driving_side: int
    """1 for left-hand traffic, -1 for right-hand traffic."""
    profiles: dict[int, RoadsideProfile]
    """Keyed by the sign of y."""
    side_streets: list[SideStreet]

    @property
    def half_width(self) -> float:
        """Distance from the center line to the outer edge of the lanes."""
        return self.median_half_width + self.lane_count * self.lane_width

    @property
    def is_motorway(self) -> bool:
        return self.scene_name == "motorway"

    @property
    def is_enclosed(self) -> bool:
        return self.scene_name in ENCLOSED_SCENE_NAMES

    def compute_lane_y(self, direction: int, lane_index: int) -> float:
        """Return the y of a lane's center. direction is the sign of travel along x; lane 0 is next to the median."""
        return direction * self.driving_side * (self.median_half_width + (lane_index + 0.5) * self.lane_width)

    def build_roadsides(self) -> list[Roadside]:
        """Return the roadsides of all blocks of the main street and the side streets."""
        curb_xs = [street.x + sign * street.curb_distance for street in self.side_streets for sign in (-1, 1)]
        block_limits = [self.start_x, *curb_xs, self.end_x]
        roadsides = []
        for side, profile in self.profiles.items():
            for start_x, end_x in zip(block_limits[::2], block_limits[1::2], strict=True):
                roadsides.append(Roadside(start_x, side * self.half_width, 0.0, side, end_x - start_x, profile))
            corner_y = self.half_width + profile.parking_width + profile.sidewalk_width
            length = min(SIDE_STREET_LENGTH_M, self.max_range_m) - corner_y
            side_profile = replace(profile, parking_width=PARALLEL_PARKING_WIDTH_M)
            for side_street in self.side_streets:
                for sign in (-1, 1):
                    x = side_street.x + sign * side_street.half_width
                    roadsides.append(Roadside(x, side * corner_y, side * pi / 2, -side * sign, length, side_profile))
        return [roadside for roadside in roadsides if roadside.length > _MIN_ROADSIDE_LENGTH_M]


def sample_street(rng: Generator, scene_name: SceneName, ego_distance_m: float, max_range_m: float) -> Street:
    """Sample a street that extends beyond max_range_m of a sensor that starts near x = 0 and travels ego_distance_m."""
    is_motorway = scene_name == "motorway"
    start_x, end_x = -max_range_m - 5, ego_distance_m + max_range_m + 5
    # The center of curvature must lie outside the scene, and the street must turn by less than pi in total.
    max_curvature = min(1 / (max_range_m + 25), 3 / (end_x - start_x)) * (0.35 if is_motorway else 1)
    curvature = sample_sign(rng) * max_curvature * sample_choice(rng, {0.005: 1, rng.uniform(0.05, 1): 1.3})
    lane_count = sample_choice(rng, _LANE_COUNT_WEIGHTS[scene_name])
    has_median = is_motorway or (lane_count > 1 and rng.random() < 0.35)
    median_half_width = rng.uniform(0.6, 4) if has_median else 0.0
    side_streets = []
    x = rng.uniform(-12, 40) if rng.random() < 0.65 else rng.uniform(40, 200)
    while not is_motorway and x < end_x - 15:
        side_lane_count = sample_choice(rng, {1: 2, 2: 1 if scene_name == "city" else 0.2})
        side_streets.append(SideStreet(x, side_lane_count * SIDE_STREET_LANE_WIDTH_M))
        x += rng.uniform(70, 200)
    return Street(
        scene_name=scene_name,
        start_x=start_x,
        end_x=end_x,
        max_range_m=max_range_m,
        curvature=curvature,
        lane_count=lane_count,
        median_half_width=median_half_width,
        side_streets=side_streets,
        profiles={side: _sample_profile(rng, scene_name) for side in (-1, 1)},
        driving_side=sample_choice(rng, {-1: 3, 1: 1}),
        lane_width=rng.uniform(2.9, 3.8),
    )


def sample_enclosed_street(rng: Generator, scene_name: SceneName, ego_distance_m: float, max_range_m: float) -> Street:
    """Sample the lanes of a tunnel, or the robot's aisle in a building. The extent is that of `sample_street`."""
    start_x, end_x = -max_range_m - 5, ego_distance_m + max_range_m + 5
    if scene_name == "tunnel":
        # The lining meshes are cached by curvature, so it takes few values.
        weights = {STRAIGHT_CURVATURE: 5, 1 / 1500: 2, 1 / 700: 2, 1 / 350: 1}
        curvature = sample_choice(rng, {key: weight for key, weight in weights.items() if key * (end_x - start_x) < 3})
        lane_count, lane_width = sample_choice(rng, {1: 3, 2: 2}), rng.uniform(3.2, 3.8)
        profile = RoadsideProfile(rng.uniform(0.25, 0.8), rng.uniform(0.8, 1.4), 0.0)
    else:
        curvature, lane_count, lane_width = STRAIGHT_CURVATURE, 1, rng.uniform(0.9, 1.9)
        profile = RoadsideProfile(0.0, 0.0, 0.0)
    return Street(
        scene_name=scene_name,
        start_x=start_x,
        end_x=end_x,
        max_range_m=max_range_m,
        curvature=sample_sign(rng) * curvature,
        lane_count=lane_count,
        median_half_width=0.0,
        side_streets=[],
        profiles=dict.fromkeys((-1, 1), profile),
        driving_side=sample_sign(rng),
        lane_width=lane_width,
    )


def _sample_profile(rng: Generator, scene_name: SceneName) -> RoadsideProfile:
    if scene_name == "motorway":
        return RoadsideProfile(rng.uniform(0.5, 3), rng.uniform(0.5, 1.5), rng.uniform(2, 15))
    if scene_name == "car_park":
        depth, aisle = PERPENDICULAR_PARKING_DEPTH_M, PARKING_AISLE_WIDTH_M
        parking_width = sample_choice(rng, {depth: 1, 3 * depth + aisle: 2, 5 * depth + 2 * aisle: 0.5})
        return RoadsideProfile(parking_width, rng.uniform(1, 4), rng.uniform(0.5, 8))
    parking_width = sample_choice(rng, {0.3: 3, PARALLEL_PARKING_WIDTH_M: 6, PERPENDICULAR_PARKING_DEPTH_M: 1})
    if scene_name == "city":
        return RoadsideProfile(parking_width, rng.uniform(2, 6), sample_choice(rng, {0.1: 1, rng.uniform(1, 12): 1}))
    return RoadsideProfile(parking_width, rng.uniform(0.3, 3), rng.uniform(1, 9))
