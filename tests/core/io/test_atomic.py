import pytest

from mink_core.io.atomic import atomic_write


def test_atomic_write_creates_file_on_exit_with_default_permissions(tmp_path):
    path, reference_path = tmp_path / "new/file", tmp_path / "reference"
    reference_path.touch()
    with atomic_write(path) as file:
        file.write(b"content")
        assert not path.exists()
    assert path.read_bytes() == b"content"
    assert path.stat().st_mode == reference_path.stat().st_mode


def test_atomic_write_keeps_only_old_file_on_error(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    with pytest.raises(TypeError), atomic_write(path) as file:
        file.writelines([b"new", "not bytes"])
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == {path: b"old"}


def test_atomic_write_names_destination_in_os_error(tmp_path):
    with pytest.raises(IsADirectoryError) as error, atomic_write(tmp_path) as file:
        file.write(b"content")
    assert error.value.filename == str(tmp_path)
