"""Plain safetensors files, as the safetensors and huggingface_hub packages write them."""

import json
import subprocess
import sys
import tracemalloc

import pytest
import torch
from huggingface_hub import save_torch_state_dict
from safetensors.torch import save_file

import baracuda_core as bc
from baracuda_core import formats
from baracuda_torch.tensors import TORCH_DTYPES

VALUES = torch.arange(15.0).reshape(3, 5)


@pytest.fixture
def path(tmp_path):
    tensors = {"a": VALUES.bfloat16(), "b": VALUES.to(torch.float8_e4m3fn)}
    save_file(tensors, tmp_path / "m.safetensors", {"format": "pt"})
    return tmp_path / "m.safetensors"


@pytest.fixture
def shards(tmp_path):
    save_torch_state_dict({f"w{i}": VALUES + i for i in range(3)}, tmp_path, max_shard_size=64)
    return sorted(tmp_path.glob("*.safetensors"))


def rewrite(path, edit, padding=0):
    data = path.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    edit(header)
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8 + padding)
    path.write_bytes(len(text).to_bytes(8, "little") + text + data[end:])


def test_every_dtype_and_odd_shapes(path):
    tensors = {d.name: VALUES.to(t, copy=True) for d, t in TORCH_DTYPES.items() if d.itemsize < 16}
    tensors |= {"scalar": torch.tensor(2.5), "empty": torch.zeros(0, 4)}
    save_file(tensors, path)
    model = formats.open(path)
    assert (model.metadata, model.config, set(model)) == ({}, {}, set(tensors))
    for name, expected in tensors.items():
        torch.testing.assert_close(torch.from_dlpack(model[name]), expected, rtol=0, atol=0)


def test_narrow_floats_need_no_pytorch(path):
    code = f"""
import sys, baracuda_core as bc
assert not {{"gguf", "safetensors"}} & {{*sys.modules}}
sys.modules["torch"] = None
model = bc.formats.open("{path}")
print(model.metadata, *(f"{{t.dtype}} {{t.numpy().astype(float).sum()}}" for t in model.values()))
"""
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed == "{'format': 'pt'} bfloat16 105.0 e4m3 105.0\n"


def test_mapping_copies_nothing(path):
    save_file({"w": torch.zeros(1 << 21)}, path)
    formats.open(path)
    tracemalloc.start()
    try:
        weight = formats.open(path, mmap=True)["w"]
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()
    with path.open("r+b") as file:
        file.seek(-4, 2)
        file.write(torch.tensor(7.0).numpy().tobytes())
    assert weight.numpy()[-1] == 7


@pytest.mark.parametrize("mmap", [False, True])
def test_an_unpadded_header(path, mmap):
    rewrite(path, lambda header: None, padding=1)
    assert torch.equal(torch.from_dlpack(formats.open(path, mmap=mmap)["a"]), VALUES.bfloat16())


def test_an_unknown_dtype_spoils_one_tensor(path):
    rewrite(path, lambda header: header["b"].update(dtype="F8_E8M0"))
    model = formats.open(path)
    assert torch.equal(torch.from_dlpack(model["a"]), VALUES.bfloat16())
    with pytest.raises(bc.FormatError, match="tensor 'b': its dtype F8_E8M0 is not one of"):
        model["b"]


@pytest.mark.parametrize(
    ("text", "message"),
    [("{", "not valid JSON"), ('{"a": 1, "a": null}', "'a' twice"), (None, "a link to a file")],
)
def test_a_broken_config_stops_only_what_needs_it(path, text, message):
    config = path.with_name("config.json")
    config.write_text(text) if text else config.symlink_to("gone")
    model = formats.open(path)
    assert set(model) == {"a", "b"}
    with pytest.raises(bc.FormatError, match=rf"config\.json: .*{message}"):
        _ = model.config
    save_file({"codes": VALUES.int()}, path)
    assert list(formats.open(path, raw=True)) == ["codes"]
    with pytest.raises(bc.FormatError, match=rf"config\.json: .*{message}"):
        formats.open(path)


def test_shards(shards, tmp_path):
    (tmp_path / "config.json").write_text('{"hidden_size": 5}')
    save_file({"w0": VALUES}, tmp_path / "consolidated.safetensors")
    index = tmp_path / "model.safetensors.index.json"
    for way_in in (tmp_path, index):
        model = formats.open(way_in)
        assert (list(model), model.config) == (["w0", "w1", "w2"], {"hidden_size": 5})
        assert torch.equal(torch.from_dlpack(model["w2"]), VALUES + 2)
    assert list(formats.open(shards[1])) == ["w1"]
    index.unlink()
    (tmp_path / "consolidated.safetensors").unlink()
    assert list(formats.open(tmp_path)) == ["w0", "w1", "w2"]


def test_shards_that_disagree_with_their_index(shards, tmp_path):
    for tensors, message in [
        ({"w1": VALUES, "w0": VALUES + 1}, r"'w0': it is in .*00001-of-00003.* too"),
        ({"other": VALUES}, "'w1': the index puts it in this shard"),
        (None, "'w1': this shard of .* is missing"),
    ]:
        save_file(tensors, shards[1]) if tensors else shards[1].unlink()
        with pytest.raises(bc.FormatError, match=rf"00002-of-00003\.safetensors: tensor {message}"):
            formats.open(tmp_path)


def test_every_truncation_is_reported(path):
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        missing = len(whole) - length
        tensor = "tensor 'b': " if missing <= 15 else "tensor 'a': " if missing <= 45 else ""
        with pytest.raises(bc.FormatError, match=rf"m\.safetensors: {tensor}the file is truncated"):
            formats.open(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"dtype": "F4"}, "tensor 'a': its dtype F4 is not one of"),
        ({"shape": [1 << 20, 1 << 20]}, "tensor 'a': .* takes 2199023255552 bytes, but it has 30"),
        ({"shape": [-3, -5]}, "tensor 'a': its entry in the header is malformed"),
        ({"data_offsets": [0, 1 << 60]}, "tensor 'a': the file is truncated"),
        ({"data_offsets": [2, 32]}, ".*offset.*`a`"),
    ],
)
def test_a_damaged_tensor_is_named(path, change, message):
    rewrite(path, lambda header: header["a"].update(change))
    with pytest.raises(bc.FormatError, match=rf"m\.safetensors: {message}"):
        formats.open(path)


def test_what_is_no_model(tmp_path):
    with pytest.raises(bc.FormatError, match=r"holds no \.safetensors or \.gguf"):
        formats.open(tmp_path)
    with pytest.raises(FileNotFoundError, match="absent"):
        formats.open(tmp_path / "absent.json")
    with pytest.raises(TypeError, match="'path' is a int"):
        formats.open(3)
    for name, data, message in [
        ("m.bin", b"PK\3\4" + bytes(20), "unknown format"),
        ("m.safetensors", b"version https://", "Git LFS pointer"),
        ("config.json", b"{}", "weight_map"),
        ("i.json", b'{"weight_map": {"w": "../m"}}', "tensor 'w': .* not a file in the index's"),
        ("j.json", b'{"weight', "not valid JSON"),
    ]:
        (tmp_path / name).write_bytes(data)
        with pytest.raises(bc.FormatError, match=f"{name}: .*{message}"):
            formats.open(tmp_path / name)
