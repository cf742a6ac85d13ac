"""Components that scene flow and segmentation share."""

import os

# By default idle GNU OpenMP threads spin for milliseconds, which starves the working threads on a busy machine.
# The runtime reads this variable once, when torch is first imported.
os.environ.setdefault("GOMP_SPINCOUNT", "10000")
