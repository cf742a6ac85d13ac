"""Run `mink-flow adapt`."""

import sys

from mink_flow.cli.main import app

if __name__ == "__main__":
    app(["adapt", *sys.argv[1:]])
