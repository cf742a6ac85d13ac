"""Run `mink-seg predict`."""

import sys

from mink_seg.cli.main import app

if __name__ == "__main__":
    app(["predict", *sys.argv[1:]])
