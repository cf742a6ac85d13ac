"""Data-dependent tensor sizes, with and without host synchronization.

In exact mode, the default, a size is read from the device, which is free on the CPU. In padded mode each size is a
capacity from a `CapacityPlan`, and the true count stays on the device. Rows past the count are padding: they come
last, and their indices are -1.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from torch import Tensor

_HEADROOM = 1.4
_GRANULARITY = 256


@dataclass
class CapacityPlan:
    """The capacities of one function, in the order of its `reserve_rows` calls."""

    capacities: list[int] = field(default_factory=list)
    counts: list[Tensor] = field(default_factory=list)
    """The device scalars of the last run. A count above its capacity invalidates that run's result."""
    is_measuring: bool = True
    """Whether each count is read from the device, and raises its capacity if necessary."""

    def reserve_rows(self, count: Tensor) -> int:
        index = len(self.counts)
        self.counts.append(count)
        if self.is_measuring:
            self.capacities += [0] * (index + 1 - len(self.capacities))
            required = int(_HEADROOM * int(count)) // _GRANULARITY * _GRANULARITY + _GRANULARITY
            self.capacities[index] = max(self.capacities[index], required)
        return self.capacities[index]

    @contextmanager
    def activate(self) -> Iterator[None]:
        self.counts = []
        token = _active_plan.set(self)
        try:
            yield
        finally:
            _active_plan.reset(token)


_active_plan: ContextVar[CapacityPlan | None] = ContextVar("active_plan", default=None)


def is_padded() -> bool:
    return _active_plan.get() is not None


def is_exact_on_host(tensor: Tensor) -> bool:
    """Return whether sequential CPU algorithms apply. Padded mode takes CUDA's code paths on every device."""
    return tensor.is_cpu and not is_padded()


def reserve_rows(count: Tensor) -> int:
    """Return the number of rows to allocate for the device scalar `count`.

    In padded mode it can be too small. The caller must then truncate, and the run is repeated with a larger plan.
    """
    plan = _active_plan.get()
    return int(count) if plan is None else plan.reserve_rows(count)


def can_skip(is_active: Tensor) -> bool:
    """Return whether no element of `is_active` is set and the host knows so without waiting for a device."""
    return is_exact_on_host(is_active) and not is_active.numpy().any()
