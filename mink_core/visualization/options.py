"""The option group of both `view` commands, which displays a frame sequence or saves it as an image."""

import functools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from mink_core.errors import InputError
from mink_core.io.export.embedded_checksum import require_replaceable, write_with_checksum
from mink_core.visualization.display import require_window

if TYPE_CHECKING:
    from mink_core.visualization.sequence import FrameSequence

_create_option = functools.partial(Option, rich_help_panel="View")


def create_mode_option(mode_names: str) -> Any:
    """Create the `--mode` option, with which a subclass of ViewOptions lists its command's render modes."""
    return _create_option("--mode", help=f"{mode_names} or all. Repeat the option for more panels.")


def are_input_paths(arguments: list[str], cfg: Path | None) -> bool:
    """Return whether `arguments` are paths of scans or results, as opposed to KEY=VALUE overrides."""
    paths = [argument for argument in arguments if "=" not in argument or Path(argument).exists()]
    if paths and cfg:
        raise InputError(f"Give either {paths[0]} or --cfg, which shows its own `validation` data.")
    return bool(paths)


@dataclass(frozen=True)
class ViewOptions:
    """The constructor validates the options, so that errors appear before scans or weights are loaded."""

    save: Annotated[
        Path | None, _create_option(help="Write a .png, or a .gif of a sequence, instead of opening a window.")
    ] = None
    modes: list[str] | None = None
    frame: Annotated[int, _create_option(min=1, help="The first frame, counted from 1.")] = 1
    count: Annotated[int | None, _create_option(min=1, help="The maximum number of frames in a GIF.")] = None
    center: Annotated[
        tuple[float, float] | None, _create_option(metavar="X Y", help="The center of the view, in meters.")
    ] = None
    radius: Annotated[float | None, _create_option(help="The radius of the view, in meters.")] = None
    overwrite: Annotated[
        bool, _create_option("--overwrite", help="Let --save replace a file that is not an unmodified output.")
    ] = False

    def __post_init__(self) -> None:
        if self.radius is not None and not 0 < self.radius < math.inf:
            raise InputError(f"--radius must be a positive number of meters, not {self.radius}.")
        if self.center is not None and not all(map(math.isfinite, self.center)):
            raise InputError(f"--center must be a finite x and y, not {self.center}.")
        if self.save is None:
            require_window()
        elif self.save.suffix.lower() not in (".png", ".gif"):
            raise InputError(f"--save must name a .png or a .gif, not {self.save}.")
        else:
            require_replaceable(self.save, self.overwrite)

    def display_sequence(self, sequence: "FrameSequence") -> None:
        from mink_core.visualization.export import save_gif, save_png

        modes = sequence.select_modes([name.strip() for value in self.modes or () for name in value.split(",")])
        frame_indices = range(len(sequence))[self.frame - 1 :][: self.count]
        if not frame_indices:
            raise InputError(f"There is no frame {self.frame}: the last is {len(sequence)}.")
        sequence.center, sequence.radius = self.center, self.radius
        if self.save is None:
            import numba

            numba.get_num_threads()  # Starts Numba's threads before Open3D loads a TBB that is too old for Numba.
            from mink_core.visualization.window import open_window

            open_window(sequence, modes[0], frame_indices[0])
            return
        with write_with_checksum(self.save, self.overwrite) as path:
            if self.save.suffix.lower() == ".png":
                save_png(sequence, modes, frame_indices[0], path)
            else:
                save_gif(sequence, modes, frame_indices, path)
        print(f"Wrote {self.save}")
