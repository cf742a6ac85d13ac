"""The wall-clock limit of a run, `train.max_seconds`."""

from time import monotonic


class TimeBudget:
    """Tracks the used fraction of the time between the end of the first step and the deadline.

    Worker start-up and kernel compilation count toward the deadline but not toward the fraction, so that they do not
    consume the learning rate's warm-up.
    """

    def __init__(self, max_seconds: float, used_fraction: float) -> None:
        """`used_fraction` is above 0 for a resumed run."""
        self._initial_fraction = used_fraction
        self._deadline = monotonic() + max_seconds * (1 - used_fraction)
        self._start_time: float | None = None

    def measure_used_fraction(self) -> float:
        """Call after each step. Returns 1 from the deadline on."""
        now = monotonic()
        if now >= self._deadline:
            return 1.0
        if self._start_time is None:
            self._start_time = now
        fraction = (now - self._start_time) / (self._deadline - self._start_time)
        return self._initial_fraction + (1 - self._initial_fraction) * fraction
