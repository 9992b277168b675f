"""Writing to the file that tensors came from, and the memory that reading them takes."""

import os
import shutil
import stat
import tracemalloc

import gguf
import numpy as np
import pytest
import safetensors.numpy
import torch

import baracuda_core as bc
from baracuda_core import formats
from baracuda_core.base.files import publish

VALUES = {name: np.arange(50_000, dtype="f4") + n for n, name in enumerate("abc")}


def save(path, arrays):
    """In place: the file is emptied, and only then are the arrays read."""
    if path.suffix == ".safetensors":
        with path.open("wb") as file:
            file.write(safetensors.numpy.save(arrays))
        return path
    writer = gguf.GGUFWriter(path, "llama")
    for name, x in arrays.items():
        writer.add_tensor(name, x)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def arrays(model):
    return {name: tensor.numpy() for name, tensor in model.items()}


def negated():
    return {name: -x for name, x in VALUES.items()}


@pytest.fixture(params=["m.gguf", "m.safetensors"])
def path(tmp_path, request):
    return save(tmp_path / request.param, VALUES)


def test_saving_over_the_source(path):
    model = formats.open(path)
    taken = arrays(model)
    save(path, {"new": np.ones(3, "f4")} | taken)
    np.testing.assert_equal(arrays(formats.open(path)), VALUES | {"new": np.ones(3)})
    np.testing.assert_equal(taken, VALUES)
    del taken
    np.testing.assert_equal(arrays(model), VALUES)


def overwrite_and_restore_the_time(path):
    before, other = path.stat(), save(path.with_stem("other"), negated())
    shutil.copyfile(other, path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize(
    "change",
    [lambda p: p.write_bytes(b""), lambda p: save(p, negated()), overwrite_and_restore_the_time],
    ids=["emptied", "same size", "same size and time"],
)
def test_a_tensor_that_was_not_read_before_a_write_is_an_error(path, change, mmap):
    model = formats.open(save(path, VALUES), mmap=mmap)
    change(path)
    with pytest.raises(bc.FormatError, match=r"tensor 'b': the file has been written to since"):
        model["b"]
    assert "b" in model and model.shapes["b"] == (50_000,)


@pytest.mark.parametrize(
    "change",
    [
        lambda p: save(p.with_stem("new"), negated()).replace(p),
        lambda p: (p.rename(p.with_stem("old")), save(p, negated())),
        lambda p: p.unlink(),
        lambda p: p.chmod(0o400),
        lambda p: p.with_stem("link").hardlink_to(p),
    ],
    ids=["replaced", "moved away", "deleted", "protected", "linked"],
)
def test_what_happens_to_the_path_leaves_the_old_bytes(path, change):
    model = formats.open(path)
    change(path)
    np.testing.assert_equal(arrays(model), VALUES)


@pytest.mark.parametrize("mmap", [False, True])
def test_an_edit_in_place_lasts_and_stays_out_of_the_file(path, mmap):
    model, before = formats.open(path, mmap=mmap), path.read_bytes()
    torch.from_dlpack(model["a"])[-1] = -1
    view = model["b"].numpy()[:10]
    model["c"]
    view[0] = -2
    del view
    for _ in range(2):
        assert (model["c"].numpy()[0], model["b"].numpy()[0], model["a"].numpy()[-1]) == (2, -2, -1)
    assert path.read_bytes() == before


def test_a_pass_over_shards_holds_one_tensor(tmp_path):
    size = 4 << 20
    for n in range(1, 5):
        tensors = {f"{n}{k}": np.full(size, n, "u1") for k in "ab"}
        save(tmp_path / f"m-{n:05}-of-00004.safetensors", tensors)
    formats.open(tmp_path)
    tracemalloc.start()
    try:
        model = formats.open(tmp_path)
        assert "1a" in model and tracemalloc.get_traced_memory()[1] < size / 8
        assert [model[name].numpy()[-1] for name in model] == [1, 1, 2, 2, 3, 3, 4, 4]
        assert tracemalloc.get_traced_memory()[1] < 1.25 * size
    finally:
        tracemalloc.stop()


def test_a_durable_file_keeps_its_link_and_its_mode(tmp_path):
    (target := tmp_path / "target").write_bytes(b"old")
    target.chmod(0o640)
    (link := tmp_path / "link").symlink_to(target)
    publish(link, b"new", durable=True)
    assert link.is_symlink() and target.read_bytes() == b"new"
    assert stat.S_IMODE(target.stat().st_mode) == 0o640 and len([*tmp_path.iterdir()]) == 2
