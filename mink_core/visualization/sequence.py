"""The viewer's input: a sequence of lazily loaded frames, and the modes that convert a frame to panels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Generic, TypeVar

from mink_core.errors import InputError
from mink_core.visualization.layers import Panel

Frame = TypeVar("Frame")

DATASET_PERIOD_S = 1.0
"""The playback period for data set samples, which need not be consecutive."""
_FRAME_CACHE_SIZE = 4


@dataclass(frozen=True)
class Mode(Generic[Frame]):
    name: str
    """The value of `--mode`."""
    description: str
    """A few words for the window's help."""
    panel_factory: Callable[[Frame], Panel | Sequence[Panel]]
    """Returns one panel, or one for each step. Raises InputError if the frame lacks the data that the mode shows."""

    def build_panels(self, frame: Frame) -> Sequence[Panel]:
        """Return one panel for each step."""
        panels = self.panel_factory(frame)
        return [panels] if isinstance(panels, Panel) else panels


class FrameSequence:
    """Frames behind an LRU cache. `load_frame(index)` returns the frame named `names[index]` or raises InputError."""

    def __init__(
        self,
        title: str,
        names: Sequence[str],
        load_frame: Callable[[int], Any],
        modes: Sequence[Mode],
        period_s: float = 0.1,
    ) -> None:
        self.title, self.names, self.modes = title, names, modes
        self.period_s = period_s
        """The time between frames during playback."""
        self._load_cached_frame = lru_cache(_FRAME_CACHE_SIZE)(load_frame)
        # If set, these override the center and the radius of every panel.
        self.center: tuple[float, float] | None = None
        self.radius: float | None = None

    def __len__(self) -> int:
        return len(self.names)

    def load_frame(self, frame_index: int) -> Any:
        """Return the frame, loading it unless it is cached."""
        return self._load_cached_frame(frame_index)

    def build_panels(self, frame_index: int, mode: Mode) -> list[Panel]:
        """Return the frame's panel for each step of `mode`."""
        return [
            replace(panel, center=self.center or panel.center, radius=self.radius or panel.radius)
            for panel in mode.build_panels(self.load_frame(frame_index))
        ]

    def format_label(self, frame_index: int) -> str:
        name = self.names[frame_index]
        return f"{name}  ({frame_index + 1}/{len(self)})" if len(self) > 1 else name

    def select_modes(self, mode_names: Sequence[str]) -> list[Mode]:
        """Return the named modes: every mode for "all", and the first mode if `mode_names` is empty."""
        modes_by_name = {mode.name: mode for mode in self.modes}
        if unknown_names := [name for name in mode_names if name not in (*modes_by_name, "all")]:
            raise InputError(
                f"There is no mode {unknown_names[0]!r} for this input: --mode takes {', '.join(modes_by_name)} or all."
            )
        if "all" in mode_names:
            return list(self.modes)
        return [modes_by_name[name] for name in mode_names] or [self.modes[0]]
