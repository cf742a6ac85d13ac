"""The range-image models: their configurations, and the projection of points to pixels."""

from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from mink_core.config.base import Settings
from mink_core.ops.voxel_keys import pack_coordinates
from mink_core.preprocessing.ground_height import compute_height_above_ground
from mink_seg.labels.label_map import IGNORED
from mink_seg.models.cells import Cells, Projection
from mink_seg.models.salsanext import SalsaNextBody
from mink_seg.models.sensor_pixels import align_stored_columns, assign_ring_rows, infer_rings
from mink_seg.models.squeezeseg import SqueezeSegV2Body

_OCCLUSION_THRESHOLD_M = 0.5
"""A point is occluded if its range exceeds the range of its pixel by more than this."""
_WINDOW_ROW_OFFSETS, _WINDOW_COLUMN_OFFSETS = np.mgrid[-2:3, -2:3].reshape(2, -1)
"""The 5 x 5 pixel window in which an occluded point is reassigned."""
_NO_CELL = -1
_KEYS_WITHOUT_PROJECTION = {"kind", "rows", "columns", "elevations", "embedding_width", "widths"}
"""The `model` keys that weight files and run directories of release 0.2.0 store."""


class RangeImageConfig(Settings):
    """The image geometry and input features that all range-image networks share."""

    INPUT_CHANNELS: ClassVar[int] = 5

    rows: int = Field(default=64, ge=8, le=512)
    """Image height in pixels."""
    columns: int = Field(default=2048, ge=64, le=8192)
    """Image width in pixels for 360 degrees of azimuth. The network crops it to the scan's field of view."""
    elevations: tuple[float, float] = (-25.0, 3.0)
    """Elevation of the bottom and top edges of the image, in degrees."""
    projection: Literal["sensor", "spherical"] = "sensor"
    """`sensor` uses a scan's rings and stored columns where they fit the image. `spherical` uses only the angles."""
    embedding_width: PositiveInt = 32

    @model_validator(mode="after")
    def _validate_elevation_order(self) -> Self:
        bottom, top = self.elevations
        if bottom >= top:
            raise ValueError(f"elevations is [{bottom:g}, {top:g}], but must be [bottom, top] with bottom < top")
        return self

    def project_points(self, points: np.ndarray, pixels: np.ndarray | None = None) -> Projection:
        """Project (N, 3) points, in meters in the sensor frame, to one cell per non-empty pixel.

        `pixels` is `Scan.pixels` of these points.

        The nearest point of a pixel supplies its features. An occluded point is mapped to the pixel with the most
        similar range in a 5 x 5 window, so that it does not get the label of the occluding object.
        """
        ranges = np.linalg.norm(points, axis=1)
        rows, columns = self._compute_pixel_coordinates(points, pixels)
        pixel_indices = rows * self.columns + columns

        range_order = np.argsort(ranges)
        occupied_pixels, first_occurrences = np.unique(pixel_indices[range_order], return_index=True)
        visible_indices = range_order[first_occurrences]
        pixel_to_cell = np.full(self.rows * self.columns, _NO_CELL)
        pixel_to_cell[occupied_pixels] = np.arange(len(occupied_pixels))
        point_to_cell = pixel_to_cell[pixel_indices]

        cell_ranges = np.append(ranges[visible_indices], np.inf)  # _NO_CELL indexes the infinite range.
        occluded_indices = np.flatnonzero(ranges - cell_ranges[point_to_cell] > _OCCLUSION_THRESHOLD_M)
        window_cells = pixel_to_cell[self._compute_window_pixels(rows[occluded_indices], columns[occluded_indices])]
        range_differences = np.abs(cell_ranges[window_cells] - ranges[occluded_indices, None])
        point_to_cell[occluded_indices] = window_cells[np.arange(len(occluded_indices)), range_differences.argmin(1)]

        cells = _build_cells(*(values[visible_indices] for values in (points, ranges, rows, columns)))
        return Projection(cells, point_to_cell)

    def _compute_pixel_coordinates(
        self, points: np.ndarray, pixels: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return (N,) rows and columns. Row 0 is the top; columns start at -x and run clockwise, seen from above."""
        bottom, top = self.elevations
        elevations_deg = np.degrees(compute_elevations(points))
        azimuths_rad = np.arctan2(points[:, 1], points[:, 0])
        rows = np.clip((top - elevations_deg) / (top - bottom) * self.rows, 0, self.rows - 1).astype(np.int64)
        columns = ((np.pi - azimuths_rad) / (2 * np.pi) * self.columns).astype(np.int64) % self.columns
        if self.projection == "spherical":
            return rows, columns
        rings = infer_rings(azimuths_rad) if pixels is None else pixels[:, 0]
        if (ring_rows := assign_ring_rows(rings, elevations_deg, self.rows)) is not None:
            rows = ring_rows
        return rows, columns if pixels is None else align_stored_columns(pixels[:, 1], columns, self.columns)

    def _compute_window_pixels(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the (K, 25) flat pixel indices around K pixels. Rows are clamped and columns wrap around."""
        window_rows = np.clip(rows[:, None] + _WINDOW_ROW_OFFSETS, 0, self.rows - 1)
        window_columns = (columns[:, None] + _WINDOW_COLUMN_OFFSETS) % self.columns
        return window_rows * self.columns + window_columns


class RangeImageModelConfig(RangeImageConfig):
    """The SalsaNext-style network."""

    kind: Literal["range_image"] = "range_image"
    widths: tuple[PositiveInt, ...] = Field(default=(16, 32, 48, 64), min_length=2, max_length=5)
    """Channel count of each U-Net level, from the finest to the coarsest."""

    @model_validator(mode="before")
    @classmethod
    def _migrate_stored_settings(cls, values: Any) -> Any:
        """Settings that were stored without `projection` belong to weights trained on the spherical projection."""
        is_stored_without_projection = isinstance(values, dict) and values.keys() == _KEYS_WITHOUT_PROJECTION
        return values | {"projection": "spherical"} if is_stored_without_projection else values

    def build_body(self) -> SalsaNextBody:
        return SalsaNextBody(self.embedding_width, self.widths, self.rows, self.columns)


class SqueezeSegV2ModelConfig(RangeImageConfig):
    kind: Literal["squeezeseg_v2"] = "squeezeseg_v2"

    def build_body(self) -> SqueezeSegV2Body:
        return SqueezeSegV2Body(self.embedding_width, self.rows, self.columns)


def compute_elevations(points: np.ndarray) -> np.ndarray:
    """Return the (N,) elevation angles, in radians, of (N, 3) points in the sensor frame."""
    x, y, z = points.T
    return np.arctan2(z, np.hypot(x, y))


def _build_cells(points: np.ndarray, ranges: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> Cells:
    """Create unlabeled cells from the (M, 3) visible points, their (M,) ranges in meters and their pixels."""
    keys = pack_coordinates(np.column_stack([rows, columns, np.zeros_like(rows)]))
    heights = compute_height_above_ground(points)
    # Range, log range, z, and height above the ground at a fine and a coarse scale, each scaled to order 1.
    channels = ranges / 20, 2 * np.log(ranges / 10), points[:, 2] / 2, np.tanh(heights / 0.3), heights.clip(-1, 6) / 2
    return Cells(keys, points, heights, np.column_stack(channels).astype(np.float32), np.full(len(keys), IGNORED))
