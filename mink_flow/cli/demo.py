"""`mink-flow demo`."""

from pathlib import Path
from typing import Annotated

import rich
from typer import Option

from mink_core.cli.option_groups import expand_option_groups
from mink_core.cli.options import Overwrite, ShowResults
from mink_core.errors import InputError
from mink_core.io.export.embedded_checksum import require_replaceable, write_with_checksum
from mink_core.visualization.options import ViewOptions
from mink_flow.cli.options import EstimatorOptions

_VIEW_RADIUS_M = 35.0


@expand_option_groups
def demo(
    out: Annotated[Path, Option(help="The .png file to write.")] = Path("demo.png"),
    seed: Annotated[int, Option(min=0, help="The random seed of the simulated street.")] = 0,
    overwrite: Overwrite = False,
    show: ShowResults = False,
    *,
    model: EstimatorOptions,
) -> None:
    """Simulate a pair of scans, estimate its flow, and render the result."""
    window = ViewOptions(radius=_VIEW_RADIUS_M) if show else None
    if out.suffix.lower() != ".png":
        raise InputError(f"--out must name a .png file, not {out}.")
    require_replaceable(out, overwrite)

    from mink_core.simulation import SimulatorConfig, simulate_pair
    from mink_core.visualization.rendering import save_panels
    from mink_core.visualization.sequence import FrameSequence
    from mink_flow.cli.summary import build_pair_summary
    from mink_flow.evaluation import Accumulator, Protocol
    from mink_flow.visualization import modes
    from mink_flow.visualization.sequences import build_pair_frame

    estimator = model.load_estimator()
    config = SimulatorConfig(sensor="hdl64", scene="city", rate_hz=(10, 10), ego_speed=(5, 12), compensated_share=1)
    pair = simulate_pair(seed, config)
    frame = build_pair_frame(pair, estimator, Protocol())
    accumulator = Accumulator()
    accumulator.add(pair, frame.result)
    scores = accumulator.scores()
    rich.print(build_pair_summary(frame.result))
    print(
        f"EPE of non-ground points within 50 m: {scores['fg_dynamic_epe']:.3f} m on moving objects, "
        f"{scores['fg_static_epe']:.3f} m on static objects, {scores['bg_static_epe']:.3f} m on the background."
    )
    sequence = FrameSequence("mink-flow", [f"simulated street {seed}"], lambda _: frame, modes.ALL_MODES)
    sequence.radius = _VIEW_RADIUS_M
    with write_with_checksum(out, overwrite) as path:
        save_panels([sequence.build_panels(0, mode)[0] for mode in (modes.SCANS, modes.OBJECTS, modes.ERROR)], path)
    print(f"Wrote {out}")
    if window:
        window.display_sequence(sequence)
