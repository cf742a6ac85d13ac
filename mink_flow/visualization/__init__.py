"""Viewer modes and frame sequences for scene flow."""

from pathlib import Path


def show_results(path: str | Path) -> None:
    """Display the output of `mink-flow predict`, an .npz file or a directory, and block until the window is closed."""
    from mink_core.visualization.options import ViewOptions
    from mink_flow.visualization.sequences import build_saved_sequence

    ViewOptions().display_sequence(build_saved_sequence(Path(path)))
