"""Average the recurrent update of fine-tuned flow weights with that of the weights that they started from.

python tools/average_updates.py FINE_TUNED INITIAL OUTPUT
"""

from pathlib import Path

import typer


def main(fine_tuned: Path, initial: Path, output: Path) -> None:
    from mink_flow.model.network import FlowNetwork

    if output.exists():
        raise typer.BadParameter(f"{output} exists.")
    network, initial_state = FlowNetwork.from_file(fine_tuned), FlowNetwork.from_file(initial).update.state_dict()
    state = network.update.state_dict()
    network.update.load_state_dict({name: (values + initial_state[name]) / 2 for name, values in state.items()})
    network.save(output)


if __name__ == "__main__":
    typer.run(main)
