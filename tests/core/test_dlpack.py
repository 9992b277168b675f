"""DLPack in and out."""

import ctypes
import subprocess
import sys
import threading
import weakref

import ml_dtypes
import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode

import baracuda_core as bc
import baracuda_torch as bt
from core.capsules import Legacy, Producer, Versioned, contents


@pytest.mark.parametrize("kind", [Legacy, Versioned])
def test_byte_offset_is_read_and_not_exported(kind):
    producer = Producer(kind=kind, byte_offset=8)
    tensor = bc.asarray(producer)
    assert tensor.numpy().tolist() == [2, 3]
    capsule = tensor.__dlpack__(max_version=(1, 0) if kind is Versioned else None)
    exported = contents(capsule, kind).tensor
    assert (exported.byte_offset, exported.data) == (0, producer.data.ctypes.data + 8)
    del capsule, tensor
    assert producer.deletions == 1


def test_null_strides_0d_and_bool():
    assert bc.ops.add(Producer((2, 2)), 0).numpy().tolist() == [[0, 1], [2, 3]]
    assert bc.ops.add(Producer(None, byte_offset=4), 1).item() == 2
    capsule = bc.asarray([True]).__dlpack__()
    assert (contents(capsule, Legacy).tensor.code, contents(capsule, Legacy).tensor.bits) == (6, 8)


def test_host_producers_get_no_stream():
    producer = Producer()
    bc.ops.sum(producer)
    assert (producer.streams, producer.deletions) == ([None], 1)


def test_producer_from_before_max_version():
    class Old(Producer):
        def __dlpack__(self, stream=None):
            return super().__dlpack__(stream)

    assert bc.ops.sum(Old((3,), kind=Legacy)).item() == 3


def test_jax_both_ways_without_a_copy():
    import jax.numpy as jnp

    x = jnp.arange(4.0)
    y = bc.ops.add(x, 1)
    assert y.data_ptr % 64 == 0
    back = jnp.from_dlpack(y)
    assert (back.tolist(), back.unsafe_buffer_pointer()) == ([1, 2, 3, 4], y.data_ptr)
    with pytest.raises(ValueError, match="'out' is read-only"):
        bc.ops.add(x, 1, out=x)


def test_read_only_memory_is_never_written(tmp_path):
    np.arange(4, dtype=np.float32).tofile(tmp_path / "data")
    mapped = np.memmap(tmp_path / "data", np.float32, "r")
    assert bc.ops.sum(mapped).item() == 6
    for out in (mapped, bc.ops.reshape(mapped, (4,))):
        with pytest.raises(ValueError, match="add: 'out' is read-only"):
            bc.ops.add(mapped, 1, out=out)
    assert not np.from_dlpack(bc.asarray(mapped)).flags.writeable


@pytest.mark.parametrize(
    "dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
)
def test_ml_dtypes_arrays(dtype):
    x = np.array([1, 2, -3], dtype)
    assert bc.asarray(x).data_ptr == x.ctypes.data
    assert bc.ops.astype(x[::2], "float32").numpy().tolist() == [1, -3]
    assert bc.asarray(x).numpy().dtype == dtype


@pytest.mark.parametrize("ops", [bc.ops, bt])
def test_lazy_conjugation_and_negation(ops, device):
    z = torch.tensor([1 + 2j], device=device).conj()
    assert torch.from_dlpack(ops.mul(z, 1)).tolist() == [1 - 2j]
    assert torch.from_dlpack(ops.mul(z.imag, 1)).tolist() == [-2]
    with pytest.raises(ValueError, match="'out' is read-only"):
        ops.mul(z, 1, out=z)


@pytest.mark.filterwarnings("ignore:Accessing the data pointer")
def test_tensors_without_data():
    with FakeTensorMode():
        fake = torch.empty(3)
    for tensor in (
        fake,
        torch.empty(3, device="meta"),
        torch.eye(2).to_sparse(),
        Producer(data=None),
    ):
        with pytest.raises(bc.BaracudaError, match="sum: 'input'"):
            bc.ops.sum(tensor)


@pytest.mark.parametrize(
    "fields",
    [
        {"ndim": -1},
        {"ndim": 2**30},
        {"shape": None, "ndim": 2},
        {"shape": (-1,)},
        {"shape": (2**40, 2**40)},
        {"shape": (2,), "strides": (-(2**63),)},
        {"code": 99},
        {"bits": 7},
        {"lanes": 4},
        {"device_type": 77},
        {"device_type": 2, "device_id": -5},
        {"byte_offset": 2**64 - 1},
        {"major": 2},
    ],
)
def test_malformed_capsules(fields):
    producer = Producer(**fields)
    with pytest.raises(bc.BaracudaError, match="sum: 'input'"):
        bc.ops.sum(producer)
    assert producer.deletions == 1


def test_a_capsule_is_consumed_once():
    capsule = np.arange(3).__dlpack__()
    assert bc.asarray(capsule).numpy().tolist() == [0, 1, 2]
    with pytest.raises(TypeError, match="only once"):
        bc.asarray(capsule)


def test_out_moves_the_version_counter(device):
    x, saved = torch.ones(3, device=device, requires_grad=True), torch.ones(3, device=device)
    y = (x * saved).sum()
    bt.add(saved, 1, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()


def test_deleter_runs_without_the_gil():
    array = np.arange(3.0)
    alive, capsule = weakref.ref(array), bc.asarray(array).__dlpack__()
    del array
    managed = contents(capsule, Legacy)
    ctypes.pythonapi.PyCapsule_SetName(ctypes.py_object(capsule), b"used_dltensor")
    assert alive() is not None
    # ctypes drops the GIL around a C function.
    thread = threading.Thread(target=managed.deleter, args=(ctypes.addressof(managed),))
    thread.start()
    thread.join()
    assert alive() is None


def test_deleter_runs_during_an_exception():
    producer = Producer()
    with pytest.raises(ZeroDivisionError):
        print(bc.asarray(producer), 1 / 0)
    assert producer.deletions == 1


def test_tensors_alive_at_exit():
    code = """
import numpy as np, baracuda_core as bc
np.kept = np.from_dlpack(bc.asarray(np.ones(3))), bc.ops.add(np.ones(3), 1).__dlpack__()"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
