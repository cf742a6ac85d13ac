"""The files in an output directory of `mink-flow predict`."""

from mink_core.cli.output_layout import OutputLayout
from mink_flow.saved import PAIR_FILE

LABEL_FILE, OBJECTS_FILE = "labels/{}.label", "objects.csv"
KITTI_POSES_FILE, TUM_POSES_FILE = "poses_kitti.txt", "poses_tum.txt"
PLY_FILE, MCAP_FILE = "ply/{}.ply", "flow.mcap"
EXPORT_TEMPLATES = {"ply": PLY_FILE, "mcap": MCAP_FILE}
"""The template for each value of `--export`."""

FLOW_LAYOUT = OutputLayout(
    "mink-flow predict",
    PAIR_FILE,
    derived_templates=(LABEL_FILE, OBJECTS_FILE, KITTI_POSES_FILE, TUM_POSES_FILE),
    export_templates=tuple(EXPORT_TEMPLATES.values()),
    is_sequential=True,
)
