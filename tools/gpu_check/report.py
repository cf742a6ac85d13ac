"""The result table of the check."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager


class Report:
    """Prints each Markdown row at once, so that a crash of the process keeps the earlier rows."""

    def __init__(self) -> None:
        self.failed_checks: list[str] = []

    def print_header(self, title: str) -> None:
        print(f"\n### {title}\n\n| Check | Metric | Value | Tolerance | Result |\n|---|---|---|---|---|", flush=True)

    def add_measurement(self, name: str, metric: str, value: float, tolerance: float) -> None:
        """Record a failure if `value` is NaN or exceeds `tolerance`."""
        self._add_row(name, metric, f"{value:.2g}", f"{tolerance:g}", has_passed=value <= tolerance)

    @contextmanager
    def record_exception(self, name: str) -> Iterator[None]:
        """Record an exception in the block as a failure, print its traceback to stderr, and continue."""
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            self._add_row(name, type(error).__name__, "", "", has_passed=False)

    def _add_row(self, name: str, *cells: str, has_passed: bool) -> None:
        print(f"| {name} | {' | '.join(cells)} | {'passed' if has_passed else 'FAILED'} |", flush=True)
        if not has_passed:
            self.failed_checks.append(name)
