"""Rigid scene flow for LiDAR scans."""

from typing import TYPE_CHECKING

from mink_core.lazy import make_lazy_getattr

if TYPE_CHECKING:
    from mink_core.errors import InputError
    from mink_core.scan import Scan
    from mink_flow.estimator import FlowEstimator
    from mink_flow.result import FlowResult, RigidObject

__all__ = ["FlowEstimator", "FlowResult", "InputError", "RigidObject", "Scan"]

_MODULE_BY_NAME = {
    "FlowEstimator": "mink_flow.estimator",
    "FlowResult": "mink_flow.result",
    "InputError": "mink_core.errors",
    "RigidObject": "mink_flow.result",
    "Scan": "mink_core.scan",
}
__getattr__ = make_lazy_getattr(__name__, _MODULE_BY_NAME)
