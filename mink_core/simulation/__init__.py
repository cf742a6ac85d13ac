"""A LiDAR simulator: procedural street scenes, ray cast into scans with ground-truth flow, poses and labels.

The output is a function of the seed and the configuration. It depends on the order of the random draws, including
those in argument lists and dictionary keys, so reordering them changes every simulated data set.
"""

from mink_core.simulation.config import SimulatorConfig
from mink_core.simulation.drive import simulate_pair, simulate_scan, simulate_sequence
from mink_core.simulation.hard_scenes import HARD_SCENES

__all__ = ["HARD_SCENES", "SimulatorConfig", "simulate_pair", "simulate_scan", "simulate_sequence"]
