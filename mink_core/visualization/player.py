"""The playback state of the window: the current frame, mode and step."""

import logging
from dataclasses import dataclass

from mink_core.errors import InputError
from mink_core.visualization.layers import Panel
from mink_core.visualization.sequence import FrameSequence, Mode

_logger = logging.getLogger(__name__)


@dataclass
class Player:
    """Navigation through a sequence. Only `build_panel` loads a frame, so key repeat skips frames without delay."""

    sequence: FrameSequence
    mode: Mode
    frame_index: int = 0
    step_index: int = 0
    is_playing: bool = False
    step_count: int = 1
    """The number of steps in the last successful `build_panel`."""
    error_message: str = ""
    """Set if the last `build_panel` failed."""

    @property
    def position(self) -> tuple[int, str, int]:
        """The frame index, the mode name and the step index."""
        return self.frame_index, self.mode.name, self.step_index

    def select_mode(self, mode: Mode) -> None:
        """Switch to `mode`, or cycle to its next step if it is the current mode."""
        self.step_index = (self.step_index + 1) % self.step_count if mode is self.mode else 0
        self.mode = mode

    def seek_frame(self, offset: int) -> None:
        """Pause, and move by `offset` frames, clamped to the sequence."""
        self.frame_index = min(max(self.frame_index + offset, 0), len(self.sequence) - 1)
        self.is_playing = False

    def seek_step(self, offset: int) -> None:
        """Move by `offset` steps. `build_panel` clamps the index to the last step."""
        self.step_index = max(self.step_index + offset, 0)

    def toggle_playback(self) -> None:
        self.is_playing = not self.is_playing and len(self.sequence) > 1

    def advance_frame(self) -> None:
        """Move to the next frame, wrapping around after the last."""
        self.frame_index = (self.frame_index + 1) % len(self.sequence)

    def build_panel(self) -> Panel:
        """Return the panel at the current position, or an empty one after setting `error_message`."""
        try:
            panels, self.error_message = self.sequence.build_panels(self.frame_index, self.mode), ""
        except (InputError, OSError) as error:
            _logger.warning("Cannot display %s: %s", self.sequence.names[self.frame_index], error)
            self.error_message = str(error)
            return Panel("Frame unavailable", [])
        self.step_count, self.step_index = len(panels), min(self.step_index, len(panels) - 1)
        return panels[self.step_index]
