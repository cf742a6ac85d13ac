from pathlib import Path

from typer.testing import CliRunner

from mink_core.cli.app import create_app
from mink_core.cli.option_groups import expand_option_groups
from mink_core.cli.options import InferenceOptions, TrainingOptions
from mink_core.io.input_options import InputOptions


def run_command(arguments):
    app, calls = create_app(""), []

    @app.command("run")
    @expand_option_groups
    def record_call(name: str, training: TrainingOptions, model: InferenceOptions, input_options: InputOptions):
        calls.append((name, training, model, input_options))

    return CliRunner().invoke(app, ["run", *arguments.split()]), calls


def test_expand_option_groups_passes_each_group_its_options():
    _, calls = run_command("a --cfg c.yaml x=1 --dt 0.2 --tilt -3 4 y.z=2 --no-deskew --no-checks")
    training = TrainingOptions(Path("c.yaml"), ["x=1", "y.z=2"])
    assert calls == [("a", training, InferenceOptions(checks=False), InputOptions(dt=0.2, tilt=(-3, 4), deskew=False))]


def test_expand_option_groups_requires_field_without_default():
    outcome, calls = run_command("a")
    assert (outcome.exit_code, calls) == (2, [])


def test_expand_option_groups_reports_validation_error_with_exit_code_1():
    outcome, calls = run_command("a --cfg c.yaml --dt -1")
    assert (outcome.exit_code, calls) == (1, [])
    assert outcome.stderr.startswith("Error: ")
