"""Run `mink-seg view`."""

import sys

from mink_seg.cli.main import app

if __name__ == "__main__":
    app(["view", *sys.argv[1:]])
