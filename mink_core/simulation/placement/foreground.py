"""Sampling of foreground objects: vehicles, riders and pedestrians."""

from numpy.random import Generator

from mink_core.simulation.labels import Label
from mink_core.simulation.meshes import heavy_vehicles, people, two_wheelers, vehicles
from mink_core.simulation.meshes.assets import MeshGenerator, get_mesh_asset
from mink_core.simulation.sampling import sample_choice
from mink_core.simulation.scene.objects import GaitAnimation, SceneObject

_STATIONARY_GENERATORS: dict[Label, MeshGenerator] = {
    Label.CAR: vehicles.generate_car,
    Label.BUS: heavy_vehicles.generate_bus,
    Label.TRUCK: heavy_vehicles.generate_truck,
    Label.OTHER_VEHICLE: heavy_vehicles.generate_trailer,
    Label.BICYCLE: two_wheelers.generate_bicycle,
    Label.MOTORCYCLE: two_wheelers.generate_motorcycle,
    Label.MOTORCYCLIST: two_wheelers.generate_motorcyclist,
    Label.BICYCLIST: two_wheelers.generate_stationary_bicyclist,
    Label.PERSON: people.generate_stationary_person,
}
RIGID_VARIANT_COUNTS: dict[MeshGenerator, int] = {
    vehicles.generate_car: 200,
    heavy_vehicles.generate_bus: 48,
    heavy_vehicles.generate_truck: 120,
    heavy_vehicles.generate_trailer: 24,
    two_wheelers.generate_bicycle: 24,
    two_wheelers.generate_motorcycle: 32,
    two_wheelers.generate_motorcyclist: 40,
    two_wheelers.generate_stationary_bicyclist: 16,
    two_wheelers.generate_kick_scooter_rider: 12,
    people.generate_stationary_person: 160,
    people.generate_seated_person: 16,
}
"""The number of meshes of each generator, which bounds the mesh cache."""
ANIMATED_VARIANT_COUNTS: dict[MeshGenerator, int] = {
    people.generate_walking_person: 44,
    people.generate_running_person: 4,
    two_wheelers.generate_bicyclist: 16,
    two_wheelers.generate_person_pushing_bicycle: 3,
}
"""Each of these variants has GAIT_FRAME_COUNT meshes."""
_MAX_WALKING_SPEED_MPS = 2.1
_MAX_PUSHING_SPEED_MPS = 1.5
_KICK_SCOOTER_PROBABILITY = 0.08
_CHILD_PROBABILITY = 0.08
_VEHICLE_MAX_DROP_WEIGHTS = {0.08: 5, 0.35: 3, 0.9: 2}
"""Each key is an upper bound of `paint_drop_probability`."""
_PERSON_AND_BICYCLE_MAX_DROP_WEIGHTS = {0.4: 1, 1.0: 2}


def sample_foreground_object(
    rng: Generator, label: Label, speed: float = 0.0, generator: MeshGenerator | None = None
) -> SceneObject:
    """Sample an object of the class `label`. speed, in m/s, sets the gait of a pedestrian or bicyclist.

    `generator` overrides the choice of mesh generator. It must be a key of one of the variant count tables.
    """
    generator = generator or _select_generator(rng, label, speed)
    scale = rng.uniform(0.94, 1.06, 3)
    if label == Label.PERSON:
        stature = rng.uniform(0.6, 0.85) if rng.random() < _CHILD_PROBABILITY else rng.uniform(0.94, 1.1)
        breadth = stature**0.75 * rng.uniform(0.97, 1.17)  # A child is wider for its height.
        scale *= (breadth, breadth, stature)
    animation = None
    if generator in ANIMATED_VARIANT_COUNTS:
        variant = int(rng.integers(ANIMATED_VARIANT_COUNTS[generator]))
        shape = get_mesh_asset(generator, variant, 0)
        animation = GaitAnimation(generator, variant, min(0.55 + 0.28 * speed, 1.4), rng.random())
    else:
        shape = get_mesh_asset(generator, int(rng.integers(RIGID_VARIANT_COUNTS[generator])))
    is_vehicle = label not in (Label.PERSON, Label.BICYCLE, Label.BICYCLIST)
    max_drop_weights = _VEHICLE_MAX_DROP_WEIGHTS if is_vehicle else _PERSON_AND_BICYCLE_MAX_DROP_WEIGHTS
    return SceneObject(
        shape,
        label,
        tuple(scale.tolist()),
        follows_slope=label != Label.PERSON,
        paint_drop_probability=rng.random() * sample_choice(rng, max_drop_weights),
        animation=animation,
    )


def _select_generator(rng: Generator, label: Label, speed: float) -> MeshGenerator:
    if speed and label == Label.PERSON:
        return people.generate_walking_person if speed < _MAX_WALKING_SPEED_MPS else people.generate_running_person
    if speed and label == Label.BICYCLIST:
        if speed < _MAX_PUSHING_SPEED_MPS:
            return two_wheelers.generate_person_pushing_bicycle
        is_on_kick_scooter = rng.random() < _KICK_SCOOTER_PROBABILITY
        return two_wheelers.generate_kick_scooter_rider if is_on_kick_scooter else two_wheelers.generate_bicyclist
    return _STATIONARY_GENERATORS[label]
