"""Run `mink-seg adapt`."""

import sys

from mink_seg.cli.main import app

if __name__ == "__main__":
    app(["adapt", *sys.argv[1:]])
