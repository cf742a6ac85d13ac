"""Run `mink-seg train`."""

import sys

from mink_seg.cli.main import app

if __name__ == "__main__":
    app(["train", *sys.argv[1:]])
