"""GGUF files, as the gguf package writes them."""

import gc
import shutil
import struct
import subprocess
import sys
import tracemalloc

import gguf
import huggingface_hub
import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType as Kind

import baracuda_core as bc
from baracuda_core import formats

RNG = np.random.default_rng(0)
WEIGHT = RNG.standard_normal((6, 256), np.float32)
TOKENS = ["<s>", "", "naïve", "日本"]


def write(path, tensors, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    writer.add_block_count(2)
    writer.add_rope_freq_base(5e5)
    writer.add_add_bos_token(True)
    writer.add_token_list(TOKENS)
    writer.add_token_scores([0.5, 1.5, 2.5, 3.5])
    writer.add_array("nested", [[1, 2], [3]])
    for name, (data, kind) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def stored(*names):
    return {name: (gguf.quantize(WEIGHT, Kind[name]), Kind[name]) for name in names}


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "model.gguf", stored("F32", "F16", "BF16", "Q4_0", "Q8_0"))


def patch(path, tensor, part, value):
    """Overwrites a tensor's dims (part 3), type (4) or offset (5) in the header."""
    reader = gguf.GGUFReader(path, "r+")
    next(t for t in reader.tensors if t.name == tensor).field.parts[part][...] = value
    reader.data.flush()


def test_metadata(path):
    assert formats.open(path).metadata == {
        "general.architecture": "llama",
        "llama.block_count": 2,
        "llama.rope.freq_base": 5e5,
        "tokenizer.ggml.add_bos_token": True,
        "tokenizer.ggml.tokens": TOKENS,
        "tokenizer.ggml.scores": [0.5, 1.5, 2.5, 3.5],
        "nested": [[1, 2], [3]],
    }


def test_tensors(path):
    model = formats.open(str(path.parent))
    assert list(model) == ["F32", "F16", "BF16", "Q4_0", "Q8_0"]
    assert [model[name].dtype for name in list(model)[:3]] == ["float32", "float16", "bfloat16"]
    for name, tensor in model.items():
        assert tensor.shape == WEIGHT.shape
        dense = tensor.dequantize() if name.startswith("Q") else bc.asarray(tensor, "float32")
        np.testing.assert_array_equal(dense, gguf.dequantize(*stored(name)[name]))
    assert model["Q4_0"].nbytes == 6 * 8 * 18
    assert formats.open(path, raw=True)["Q4_0"].shape == (6, 8 * 18)
    with pytest.raises(KeyError, match=f"{path.parent.name} has no tensor 'x'"):
        model["x"]


def test_stacked_experts_and_integers(tmp_path):
    blocks = RNG.integers(0, 60, (2, 3, 2 * 144), np.uint8)
    tensors = {"experts": (blocks, Kind.Q4_K), "ids": (np.arange(5, dtype="i4"), None)}
    model = formats.open(write(tmp_path / "m.gguf", tensors))
    assert (model["experts"].format, model["experts"].shape) == ("Q4_K", (2, 3, 512))
    np.testing.assert_array_equal(model["experts"].dequantize(), gguf.dequantize(blocks, Kind.Q4_K))
    assert model["ids"].numpy().tolist() == [0, 1, 2, 3, 4]


def test_a_tensor_outlives_its_checkpoint_and_never_writes_to_the_file(path):
    before, tensor = path.read_bytes(), torch.from_dlpack(formats.open(path)["F32"])
    gc.collect()
    np.testing.assert_array_equal(tensor.add_(1), WEIGHT + 1)
    assert path.read_bytes() == before


def test_shards(tmp_path):
    write(tmp_path / "m.gguf", stored("F16", "Q4_0", "Q8_0"), split_max_tensors=1)
    first, second, third = sorted(tmp_path.iterdir())
    for way_in in (tmp_path, first, third):
        model = formats.open(way_in)
        assert list(model) == ["F16", "Q4_0", "Q8_0"]
        assert model.metadata["tokenizer.ggml.tokens"] == TOKENS
    renamed = second.rename(tmp_path / "other.gguf")
    with pytest.raises(bc.FormatError, match=r"m-00002-of-00003\.gguf: this shard .* is missing"):
        formats.open(first)
    with pytest.raises(bc.FormatError, match=r"other\.gguf: the model has 3 tensors, but 1"):
        formats.open(renamed)
    with pytest.raises(bc.FormatError, match=r"several models; open one of m-00001.*other\.gguf"):
        formats.open(tmp_path)


@pytest.mark.parametrize("named", [1, 2])
def test_a_shard_by_name_brings_the_others(tmp_path, monkeypatch, named):
    remote, cache = tmp_path / "remote", tmp_path / "cache"
    for folder in (remote, cache):
        (folder / "q4").mkdir(parents=True)
    write(remote / "q4/m.gguf", stored("F16", "Q4_0"), split_max_tensors=1)
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", lambda _, name: shutil.copy(remote / name, cache / name)
    )
    path = formats.fetch(f"owner/model/q4/m-0000{named}-of-00002.gguf")
    assert path.name.startswith(f"m-0000{named}") and list(formats.open(path)) == ["F16", "Q4_0"]


@pytest.mark.parametrize("number", [999, 4], ids=["from the future", "withdrawn"])
def test_an_unknown_type_spoils_one_tensor(path, number):
    patch(path, "Q4_0", 4, number)
    model = formats.open(path)
    assert len(model) == 5 and "Q4_0" in model and model.shapes["Q4_0"] == WEIGHT.shape
    with pytest.raises(bc.FormatError, match=f"tensor 'Q4_0': its type, number {number}, is unkn"):
        model["Q4_0"]
    np.testing.assert_array_equal(model["F32"], WEIGHT)
    expected = gguf.dequantize(*stored("Q8_0")["Q8_0"])
    np.testing.assert_array_equal(model["Q8_0"].dequantize(), expected)


def test_a_type_with_no_decoder_gives_its_bytes(tmp_path):
    blocks = RNG.integers(0, 256, (2, gguf.GGML_QUANT_SIZES[Kind.Q1_0][1]), np.uint8)
    path = write(tmp_path / "m.gguf", {"w": (blocks, Kind.Q1_0)})
    with pytest.raises(bc.FormatError, match="tensor 'w': its type, Q1_0, is unknown"):
        formats.open(path)["w"]
    np.testing.assert_array_equal(formats.open(path, raw=True)["w"], blocks)


def test_a_custom_alignment(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "llama")
    writer.add_custom_alignment(4096)
    writer.add_tensor("w", WEIGHT)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    np.testing.assert_array_equal(formats.open(tmp_path)["w"], WEIGHT)


def test_every_truncation_is_reported(path):
    whole, start = path.read_bytes(), gguf.GGUFReader(path).data_offset
    for length in range(start):
        path.write_bytes(whole[:length])
        with pytest.raises(bc.FormatError, match=r"model\.gguf: .*truncated"):
            formats.open(path)
    path.write_bytes(whole[:-1])
    with pytest.raises(bc.FormatError, match=r"model\.gguf: tensor 'Q8_0': the file is truncated"):
        formats.open(path)


@pytest.mark.parametrize(
    ("part", "value", "message"),
    [
        (3, [250, 6], "whole blocks of 32"),
        (3, [256, 7], "before 'Q4_0' ends"),
        (3, [1 << 32, 1 << 32], "truncated"),
        (3, [0, 1 << 63], "shape"),
        (5, (1 << 64) - 32, "truncated"),
    ],
)
def test_a_damaged_tensor_is_named(path, part, value, message):
    patch(path, "Q4_0", part, value)
    with pytest.raises(bc.FormatError, match=r"model\.gguf: tensor 'Q[48]_0': ") as error:
        formats.open(path)
    assert message in str(error.value)


@pytest.mark.parametrize("key", [b"tokenizer.ggml.tokens", b"tokenizer.ggml.scores", b"nested"])
def test_a_damaged_count_allocates_nothing(path, key):
    formats.open(path)
    data = bytearray(path.read_bytes())
    struct.pack_into("<Q", data, data.index(key) + len(key) + 8, 1 << 40)
    path.write_bytes(data)
    tracemalloc.start()
    try:
        with pytest.raises(bc.FormatError, match=r"model\.gguf: the file is truncated"):
            formats.open(path)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_big_endian_is_refused(tmp_path):
    path = write(tmp_path / "m.gguf", stored("F16"), endianess=gguf.GGUFEndian.BIG)
    with pytest.raises(bc.FormatError, match=r"m\.gguf: it is big-endian"):
        formats.open(path)


def test_a_missing_package_names_the_extra(path):
    code = f"import sys, baracuda_core as bc; sys.modules['gguf'] = None; bc.formats.open('{path}')"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install '.[models]'" in run.stderr.splitlines()[-1]
