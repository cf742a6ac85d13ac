import numpy as np
import pytest
from PIL import Image

from mink_core.errors import InputError
from mink_core.io.export.embedded_checksum import write_with_checksum

pytestmark = pytest.mark.parametrize("filename", ["a.npz", "a.PNG", "a.gif"])


def save_value(path, value):
    pixels = np.full((4, 4), value, np.uint8)
    if path.suffix == ".npz":
        np.savez(path, pixels=pixels)
    else:
        Image.fromarray(pixels).save(path)


def read_value(path):
    if path.suffix == ".npz":
        with np.load(path) as arrays:
            return arrays["pixels"][0, 0]
    with Image.open(path) as image:
        image.verify()
    with Image.open(path) as image:
        assert image.n_frames == 1
        return image.convert("L").getpixel((0, 0))


def write_output(path, value, overwrite=False):
    with write_with_checksum(path, overwrite) as temporary_path:
        save_value(temporary_path, value)


def test_write_with_checksum_replaces_unmodified_output(tmp_path, filename):
    for value in (1, 2):
        write_output(tmp_path / filename, value)
        assert read_value(tmp_path / filename) == value


@pytest.mark.parametrize("edit", ["save_again", "flip_byte", "truncate"])
def test_write_with_checksum_requires_overwrite_for_modified_output(tmp_path, filename, edit):
    write_output(path := tmp_path / filename, 1)
    content = path.read_bytes()
    if edit == "save_again":
        save_value(path, 7)
    else:
        path.write_bytes(content[:20] + (b"" if edit == "truncate" else bytes([content[20] ^ 1]) + content[21:]))
    modified_content = path.read_bytes()
    with pytest.raises(InputError, match="--overwrite"):
        write_output(path, 2)
    assert path.read_bytes() == modified_content
    write_output(path, 2, overwrite=True)
    assert read_value(path) == 2


def test_write_with_checksum_accepts_equal_file_without_checksum(tmp_path, filename):
    save_value(path := tmp_path / filename, 1)
    write_output(path, 1)
    write_output(path, 2)
    assert read_value(path) == 2
