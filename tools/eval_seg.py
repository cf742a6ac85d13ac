"""Run `mink-seg eval`."""

import sys

from mink_seg.cli.main import app

if __name__ == "__main__":
    app(["eval", *sys.argv[1:]])
