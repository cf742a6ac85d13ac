"""ASPRS `.las` files and their compressed form, `.laz`."""

from pathlib import Path

import laspy
import numpy as np
from lazrs import LazrsError

from mink_core.io.formats.fields import AXES, build_scan_from_fields, find_fields
from mink_core.io.scans import (
    ReadOptions,
    require_data_size,
    require_point_limit,
    require_points,
    translate_read_errors,
)
from mink_core.scan import Scan


def read_file(path: Path, options: ReadOptions) -> Scan:
    # The single-threaded backend is used because the parallel one's threads do not survive a DataLoader fork.
    with (
        translate_read_errors(path, laspy.LaspyException, LazrsError),
        laspy.open(path, laz_backend=laspy.LazBackend.Lazrs) as file,
    ):
        header = file.header
        require_point_limit(header.point_count, path)
        require_points(header.point_count, path)
        if not header.are_points_compressed:
            byte_count = max(path.stat().st_size - header.offset_to_point_data, 0)
            require_data_size(byte_count, header.point_count * header.point_format.size, path)
        cloud = file.read_points(header.point_count)
        # X, Y and Z are the stored integers; x, y and z have the scale and offset applied.
        names = find_fields([*AXES, *cloud.point_format.dimension_names]).values()
        fields = {name: np.asarray(cloud[name]) for name in names}
        return build_scan_from_fields(fields, path, options.units, prefer_float32=True)
