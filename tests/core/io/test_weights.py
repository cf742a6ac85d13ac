import pytest
import safetensors.torch
import torch
from torch import nn

from mink_core.errors import InputError
from mink_core.io import weights
from mink_core.io.weights import load_weights, save_weights


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.safetensors"


def test_save_and_load_weights_round_trip_tensors_and_config(path):
    state_dict = dict(nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4)).state_dict())
    state_dict |= {"tied": state_dict["0.weight"], "transposed": state_dict["0.weight"].T, "empty": torch.zeros(0, 3)}
    save_weights(path, state_dict, {"widths": [3, 4], "sequence": "08"}, "flow")
    loaded, config = load_weights(path, "flow")
    torch.testing.assert_close(loaded, state_dict, rtol=0, atol=0)
    assert config == {"widths": [3, 4], "sequence": "08"}


def test_save_weights_with_half_keeps_vectors_and_large_values_in_float32(path):
    state_dict = {
        "kernel": torch.rand(100, 100) + 1,
        "variance": torch.tensor([1e-9, 1e6]),
        "large": torch.full((1, 1), 1e6),
    }
    save_weights(path, state_dict, {}, "flow", half=True)
    assert path.stat().st_size < 21_000
    torch.testing.assert_close(load_weights(path, "flow")[0], state_dict, rtol=1e-3, atol=0)


@pytest.mark.parametrize(
    ("corrupt_content", "message"),
    [
        (lambda content: b"", "damaged"),
        (lambda content: content[:-5], "damaged"),
        (lambda content: content[:-1] + b"\x01", "checksum"),
        (lambda content: content.replace(b"depth", b"width"), "checksum"),
        (lambda content: content.replace(b'"flow"', b'"segm"'), "holds segm weights, but flow weights are needed"),
        (lambda content: safetensors.torch.save({"a": torch.ones(1)}), "no format version"),
    ],
)
def test_load_weights_rejects_invalid_file_and_names_it(path, corrupt_content, message):
    save_weights(path, {"a": torch.ones(9)}, {"depth": 1}, "flow")
    path.write_bytes(corrupt_content(path.read_bytes()))
    with pytest.raises(InputError, match=f"weights.safetensors .*{message}"):
        load_weights(path, "flow")


def test_load_weights_rejects_newer_format_version(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(weights, "FORMAT_VERSION", 99)
        save_weights(path, {}, {}, "flow")
    with pytest.raises(InputError, match=r"version 99.*upgrade"):
        load_weights(path, "flow")


def test_load_weights_reports_missing_file(path):
    with pytest.raises(InputError, match="no weight file"):
        load_weights(path, "flow")
