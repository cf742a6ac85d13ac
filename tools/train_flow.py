"""Run `mink-flow train`."""

import sys

from mink_flow.cli.main import app

if __name__ == "__main__":
    app(["train", *sys.argv[1:]])
