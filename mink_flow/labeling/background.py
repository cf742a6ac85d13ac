"""Labels of the ground and of static structure, from pooled probabilities and the size of the structure."""

import numpy as np

from mink_core.datasets.partial_labels import CANDIDATE_IDS, PartialLabel
from mink_flow.labeling.detections import compute_extents, label_components, split_by_id
from mink_flow.labeling.observation import MIN_OBSTACLE_HEIGHT_M, Observation
from mink_flow.labeling.pooling import PooledVoxels

UNLABELED = 0
_VEGETATION_ID = 70

_MIN_GROUP_PROBABILITY = 0.9
_MIN_CLASS_PROBABILITY = 0.95
_MIN_CLASS_VOTE_COUNT = 3
_MIN_STATIC_VOTE_COUNT = 4
_MAX_FOREGROUND_PROBABILITY = 0.15

_COMPONENT_CELL_SIZE_M = 0.25
_MAX_VEHICLE_HEIGHT_M, _MAX_VEHICLE_LENGTH_M = 4.5, 20.0
_MAX_RIDER_HEIGHT_M, _MAX_RIDER_LENGTH_M = 2.5, 3.5
_MAX_POST_WIDTH_M = 1.5
_MAX_BARRIER_HEIGHT_M = 0.9


def label_background(observation: Observation, voxels: PooledVoxels, class_ids: np.ndarray) -> np.ndarray:
    """Return (M,) label IDs, UNLABELED where uncertain. `class_ids` (C,) are the segmenter's SemanticKITTI IDs."""
    probabilities = voxels.class_probabilities
    is_ground, is_structure = (
        probabilities @ np.isin(class_ids, CANDIDATE_IDS[group]).astype(np.float32) >= _MIN_GROUP_PROBABILITY
        for group in (PartialLabel.GROUND, PartialLabel.STRUCTURE)
    )
    is_structure &= voxels.foreground <= _MAX_FOREGROUND_PROBABILITY
    # A pedestrian whom both networks miss leaves a trail of voxels with few votes each.
    is_structure &= (voxels.vote_counts >= _MIN_STATIC_VOTE_COUNT) | (voxels.heights > _MAX_RIDER_HEIGHT_M)
    best_ids = class_ids[probabilities.argmax(1)]
    is_structure &= _exclude_object_sized_components(voxels, is_structure, best_ids == _VEGETATION_ID)
    is_unanimous = (probabilities.max(1) >= _MIN_CLASS_PROBABILITY) & (voxels.vote_counts >= _MIN_CLASS_VOTE_COUNT)
    ground_labels, structure_labels = (
        np.where(mask, np.where(is_unanimous, best_ids, group), UNLABELED)[voxels.point_to_voxel]
        for mask, group in ((is_ground, PartialLabel.GROUND), (is_structure, PartialLabel.STRUCTURE))
    )
    heights = observation.heights
    labels = np.where(heights > MIN_OBSTACLE_HEIGHT_M, structure_labels, ground_labels)
    labels[(labels == UNLABELED) & (heights > _MAX_VEHICLE_HEIGHT_M)] = PartialLabel.STRUCTURE
    labels[observation.dynamic] = UNLABELED
    return labels


def _exclude_object_sized_components(
    voxels: PooledVoxels, is_structure: np.ndarray, is_vegetation: np.ndarray
) -> np.ndarray:
    """Return the (V,) mask of the `is_structure` voxels whose component cannot be a misclassified object.

    A segmenter mistakes people and riders for vegetation, and trucks for buildings, and pooling does not correct that.
    """
    mask = np.zeros(len(is_structure), bool)
    indices = np.flatnonzero(is_structure & (voxels.heights > MIN_OBSTACLE_HEIGHT_M))
    for members in split_by_id(label_components(voxels.centroids[indices], _COMPONENT_CELL_SIZE_M)):
        component = indices[members]
        heights, length = voxels.heights[component], compute_extents(voxels.centroids[component]).max()
        top = heights.max()
        is_post = length <= _MAX_POST_WIDTH_M and top > _MAX_RIDER_HEIGHT_M and np.ptp(heights) > top / 2
        if top > _MAX_VEHICLE_HEIGHT_M or length > _MAX_VEHICLE_LENGTH_M or is_post:
            mask[component] = True
        elif length > _MAX_RIDER_LENGTH_M:
            mask[component] = is_vegetation[component] | (top <= _MAX_BARRIER_HEIGHT_M)
    return mask
