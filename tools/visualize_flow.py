"""Run `mink-flow view`."""

import sys

from mink_flow.cli.main import app

if __name__ == "__main__":
    app(["view", *sys.argv[1:]])
