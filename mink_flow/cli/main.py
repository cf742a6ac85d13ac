"""The `mink-flow` entry point."""

from mink_core.cli.app import create_app
from mink_flow.cli.adapt import adapt
from mink_flow.cli.demo import demo
from mink_flow.cli.evaluate import evaluate
from mink_flow.cli.label import label
from mink_flow.cli.predict import predict
from mink_flow.cli.train import train
from mink_flow.cli.view import view

app = create_app("Rigid scene flow for raw LiDAR scans.")
app.command()(demo)
app.command()(predict)
app.command()(view)
app.command()(label)
app.command()(train)
app.command()(adapt)
app.command("eval")(evaluate)
