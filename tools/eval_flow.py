"""Run `mink-flow eval`."""

import sys

from mink_flow.cli.main import app

if __name__ == "__main__":
    app(["eval", *sys.argv[1:]])
