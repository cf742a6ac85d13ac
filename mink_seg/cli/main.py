"""The `mink-seg` entry point."""

from mink_core.cli.app import create_app
from mink_seg.cli.adapt import adapt
from mink_seg.cli.evaluate import evaluate
from mink_seg.cli.predict import predict
from mink_seg.cli.train import train
from mink_seg.cli.view import view

app = create_app("Point-wise segmentation of LiDAR scans.")
app.command()(predict)
app.command()(view)
app.command()(train)
app.command()(adapt)
app.command("eval")(evaluate)
