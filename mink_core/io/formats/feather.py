"""Arrow `.feather` files, the format of Argoverse 2 sweeps."""

from pathlib import Path

from pyarrow import ArrowException, dataset

from mink_core.io.formats.fields import build_scan_from_fields, require_xyz_fields
from mink_core.io.scans import ReadOptions, require_point_limit, translate_read_errors
from mink_core.scan import Scan


def read_file(path: Path, options: ReadOptions) -> Scan:
    with translate_read_errors(path, ArrowException), path.open("rb") as file:
        fragment = dataset.IpcFileFormat().make_fragment(file)
        names = list(require_xyz_fields(fragment.physical_schema.names, path).values())
        require_point_limit(fragment.count_rows(use_threads=False), path)
        table = fragment.to_table(columns=names, use_threads=False)
        return build_scan_from_fields({name: table[name].to_numpy() for name in names}, path, options.units)
