import pytest

from mink_core.simulation import SimulatorConfig, simulate_pair
from mink_flow import FlowEstimator


@pytest.fixture(scope="session")
def estimator():
    return FlowEstimator.load(device="cpu", engine="builtin")


@pytest.fixture(scope="session")
def street():
    """The simulator configuration of a low-resolution sensor in a city, at 10 Hz."""
    return SimulatorConfig(
        sensor="hdl64", scene="city", columns=(700, 700), rate_hz=(10, 10), ego_speed=(5, 12), sweep_timing=False
    )


@pytest.fixture(scope="session")
def pair(street):
    return simulate_pair(7, street)


@pytest.fixture(scope="session")
def result(estimator, pair):
    return estimator(pair.source.points, pair.target.points, pair.dt)
