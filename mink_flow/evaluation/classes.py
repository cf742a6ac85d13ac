"""The class groups of the bucket-normalized EPE, in each data set's numbering."""

from typing import Literal

import numpy as np

from mink_core.datasets.av2 import CATEGORIES
from mink_core.datasets.box_recording import BOX_CLASSES
from mink_core.datasets.labels import SEMANTICKITTI, SEMANTICPOSS, Numbering
from mink_core.errors import InputError
from mink_core.scan import UNKNOWN, Scan

ClassNumbering = Literal["av2", "boxes", "semantickitti", "semanticposs"]

_AV2_CATEGORIES = {
    "background": "NONE",
    "car": "REGULAR_VEHICLE",
    "other_vehicle": "ARTICULATED_BUS BOX_TRUCK BUS LARGE_VEHICLE RAILED_VEHICLE SCHOOL_BUS TRUCK TRUCK_CAB "
    "VEHICULAR_TRAILER",
    "pedestrian": "OFFICIAL_SIGNALER PEDESTRIAN STROLLER WHEELCHAIR",
    "wheeled_vru": "BICYCLE BICYCLIST MOTORCYCLE MOTORCYCLIST WHEELED_DEVICE WHEELED_RIDER",
}

CLASS_IDS: dict[ClassNumbering, dict[str, list[int]]] = {
    "av2": {group: [CATEGORIES.index(name) for name in names.split()] for group, names in _AV2_CATEGORIES.items()},
    "boxes": {name: [class_id] for class_id, name in enumerate(BOX_CLASSES)},
    "semantickitti": {
        "background": list(range(40, 250)),
        "car": [10, 252],
        "other_vehicle": [13, 16, 18, 20, 256, 257, 258, 259],
        "pedestrian": [30, 254],
        "wheeled_vru": [11, 15, 31, 32, 253, 255],
    },
    "semanticposs": {
        "background": [*range(8, 18), 22],
        "car": [7],
        "other_vehicle": [],
        "pedestrian": [4, 5],
        "wheeled_vru": [6, 21],
    },
}
_NUMBERINGS = {
    "av2": Numbering(foreground=range(1, len(CATEGORIES)), name="Argoverse 2", valid_ids=range(len(CATEGORIES))),
    "boxes": Numbering(foreground=range(1, len(BOX_CLASSES)), name="box", valid_ids=range(len(BOX_CLASSES))),
    "semantickitti": SEMANTICKITTI,
    "semanticposs": SEMANTICPOSS,
}
_CLASSES_BY_KIND: dict[str, ClassNumbering | None] = {
    "av2": "av2",
    "kitti_tracking": "boxes",
    "nuscenes": None,
    "preprocessed": "semantickitti",
    "semantickitti": "semantickitti",
    "semanticposs": "semanticposs",
    "simulator": "semantickitti",
    "tracked_boxes": "boxes",
    "waymo": None,
}
"""The valid `protocol.classes` for each data set kind with a fixed numbering. None: no class groups are defined."""
_MOVING_IDS, _IDS_WITHOUT_MOTION_STATE = range(252, 260), (0, 1)
"""As in SemanticKITTI-MOS, which ignores unlabeled points and outliers, and counts all other classes as static."""


def compute_moving_labels(scan: Scan) -> np.ndarray | None:
    """Return (N,) int8: 1 for moving, 0 for static, or UNKNOWN. None unless the labels are SemanticKITTI's IDs."""
    if scan.labels is None or len(SEMANTICKITTI.find_undefined_ids(scan.labels)):
        return None
    unknown_mask = np.isin(scan.labels, _IDS_WITHOUT_MOTION_STATE) | (scan.foreground == UNKNOWN)
    return np.where(unknown_mask, UNKNOWN, np.isin(scan.labels, _MOVING_IDS)).astype(np.int8)


def require_dataset_numbering(classes: ClassNumbering | None, dataset_kind: str) -> None:
    """Raise InputError if `classes` is set, and data sets of `dataset_kind` have another numbering."""
    expected = _CLASSES_BY_KIND.get(dataset_kind, classes)
    if classes not in (None, expected):
        raise InputError(
            f"protocol.classes is {classes}, but the labels of `kind: {dataset_kind}` use another numbering; "
            f"set protocol.classes={expected or 'null'}."
        )


def require_label_numbering(classes: ClassNumbering, labels: np.ndarray, pair_name: str) -> None:
    """Raise InputError if the (N,) `labels` include an ID that the numbering `classes` does not define."""
    numbering = _NUMBERINGS[classes]
    if len(undefined_ids := numbering.find_undefined_ids(labels)):
        raise InputError(
            f"protocol.classes is {classes}, but {pair_name} has the label {undefined_ids[0]}, which is no "
            f"{numbering.name} class; set it to the data set's numbering ({', '.join(CLASS_IDS)}) or to null."
        )
