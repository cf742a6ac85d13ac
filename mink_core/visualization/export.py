"""Export of a frame sequence as a PNG or a GIF."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import GifImagePlugin, Image
from rich.console import Console
from rich.progress import track

from mink_core.errors import InputError
from mink_core.io.atomic import atomic_write
from mink_core.visualization.extent import ViewExtent
from mink_core.visualization.layers import Panel
from mink_core.visualization.rendering import render_panels, write_png
from mink_core.visualization.sequence import FrameSequence, Mode

_STEP_PERIOD_S = 0.8
_MIN_GIF_PERIOD_S = 0.02
"""Browsers replace a shorter frame duration with a much longer one."""
_GIF_TRAILER = b";"

_logger = logging.getLogger(__name__)


def save_png(sequence: FrameSequence, modes: Sequence[Mode], frame_index: int, path: Path) -> None:
    """Write one frame, with a panel for every step of every mode."""
    panels = [panel for steps in _build_steps_per_mode(sequence, modes, frame_index) for panel in steps]
    write_png(render_panels(ViewExtent.from_panels(panels).apply_to(panels), sequence.format_label(frame_index)), path)


def save_gif(sequence: FrameSequence, modes: Sequence[Mode], frame_indices: range, path: Path) -> None:
    """Write an animation with a panel for each mode. It runs over the frames, or over the steps of a single frame."""
    if len(frame_indices) > 1:
        frames, period_s = _iterate_frames(sequence, modes, frame_indices), sequence.period_s
    else:
        frames, period_s = _iterate_steps(sequence, modes, frame_indices[0]), _STEP_PERIOD_S
    _write_gif(_render_frames(sequence, frames), period_s, path)


def _build_steps_per_mode(sequence: FrameSequence, modes: Sequence[Mode], frame_index: int) -> list[list[Panel]]:
    """Return each mode's panels. A mode that fails gets an empty panel with its error; if all fail, raise the last."""
    sequence.load_frame(frame_index)  # An unreadable frame raises here, and not once per mode.
    steps_per_mode, failure_count = [], 0
    for mode in modes:
        try:
            steps_per_mode.append(sequence.build_panels(frame_index, mode))
        except InputError as error:
            failure_count += 1
            if failure_count == len(modes):
                raise
            title = mode.description[:1].upper() + mode.description[1:]
            steps_per_mode.append([Panel(title, [], sequence.center, sequence.radius, caption=str(error))])
    return steps_per_mode


def _iterate_frames(
    sequence: FrameSequence, modes: Sequence[Mode], frame_indices: range
) -> Iterator[tuple[int, list[Panel]]]:
    """Yield each frame's index with the last step of each mode. Frames that fail are logged and skipped."""
    console, skipped_count = Console(stderr=True), 0
    for index in track(frame_indices, "Rendering", console=console, transient=True, disable=not console.is_interactive):
        try:
            yield index, [steps[-1] for steps in _build_steps_per_mode(sequence, modes, index)]
        except (InputError, OSError) as error:
            _logger.warning("Skipped %s: %s", sequence.names[index], error)
            skipped_count += 1
    if skipped_count == len(frame_indices):
        raise InputError(f"None of the {skipped_count} frames could be rendered.")


def _iterate_steps(
    sequence: FrameSequence, modes: Sequence[Mode], frame_index: int
) -> Iterator[tuple[int, list[Panel]]]:
    """Yield `frame_index` with each step's panels. A mode with fewer steps repeats its last one."""
    steps_per_mode = _build_steps_per_mode(sequence, modes, frame_index)
    for step_index in range(max(map(len, steps_per_mode))):
        yield frame_index, [steps[min(step_index, len(steps) - 1)] for steps in steps_per_mode]


def _render_frames(sequence: FrameSequence, frames: Iterable[tuple[int, list[Panel]]]) -> Iterator[np.ndarray]:
    extent = None
    for frame_index, panels in frames:
        extent = extent.follow_scene(panels) if extent else ViewExtent.from_panels(panels)
        yield render_panels(extent.apply_to(panels), sequence.format_label(frame_index))


def _write_gif(images: Iterable[np.ndarray], period_s: float, path: Path) -> None:
    """Encode uint8 `images` (H, W, 3) one at a time; Pillow's `save_all` would keep them all in memory."""
    duration_ms = round(1000 * max(period_s, _MIN_GIF_PERIOD_S))
    with atomic_write(path) as file:
        gif_size = None
        for pixels in images:
            image = Image.fromarray(pixels)
            gif_frame = Image.new("RGB", gif_size or image.size, "white")
            gif_frame.paste(image)
            gif_frame = gif_frame.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
            if gif_size is None:
                gif_size = gif_frame.size
                file.writelines(GifImagePlugin.getheader(gif_frame, info={"loop": 0})[0])
            file.writelines(GifImagePlugin.getdata(gif_frame, duration=duration_ms, include_color_table=True))
        file.write(_GIF_TRAILER)
