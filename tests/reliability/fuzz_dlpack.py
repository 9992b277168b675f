"""Random DLPack producers against the extension at argv[1]. test_dlpack_fuzz.py runs it.

Every part of a capsule is a malloc of its exact size, which the deleter frees, so AddressSanitizer
sees a read past an array, a read of a later version's fields, and any use after the deleter.
"""

import ctypes as c
import importlib.util
import math
import sys

import numpy as np
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from core.capsules import NAMES, Deleter, DLTensor, Legacy, Versioned, _new

libc = c.CDLL(None)
libc.malloc.restype, libc.malloc.argtypes, libc.free.argtypes = (
    c.c_void_p,
    [c.c_size_t],
    [c.c_void_p],
)
DTYPES = {(0, 8): "i1", (0, 64): "i8", (1, 16): "u2", (2, 32): "f4", (5, 128): "c16"}
KNOWN = {(code, bits) for code in (0, 1) for bits in (8, 16, 32, 64)}
KNOWN |= {(2, 16), (2, 32), (2, 64), (4, 16), (5, 64), (5, 128), (6, 8), (10, 8), (12, 8)}
HUGE = st.integers(2**53, 2**63 - 1)
# Each of these alone makes a capsule malformed.
FAULTS = {
    "ndim": st.integers(-(2**31), -1) | st.integers(33, 2**31 - 1),
    "dtype": st.tuples(st.integers(0, 255), st.integers(0, 255)).filter(lambda t: t not in KNOWN),
    "lanes": st.just(0) | st.integers(2, 2**16 - 1),
    "device_type": st.integers(-(2**31), 2**31 - 1).filter(lambda t: t not in (1, 2, 3, 13)),
    "gpu": st.integers(-(2**31), 2**31 - 1),
    "size": st.integers(-(2**63), -1) | HUGE,
    "product": st.integers(2**27, 2**52),
    "stride": HUGE | HUGE.map(lambda n: -n - 1) | st.integers(-(2**51), -(2**48)),
    "byte_offset": st.integers(2**53, 2**64 - 1),
    "data": st.sampled_from([0, 2**64 - 1]),
    "no_shape": st.none(),
    "major": st.just(0) | st.integers(2, 2**32 - 1),
    "name": st.sampled_from([None, b"", b"used_dltensor", b"dltensor_versioned2"]),
    "answer": st.sampled_from([None, 3, "dltensor"]),
    "device_answer": st.sampled_from([None, (), ("cpu", 0), (2**80, 0)]),
}


class Producer:
    def __init__(self, kind, dtype, shape, strides, minor, faults):
        self.faults, self.blocks, self.deletions, self.kind = faults, [], 0, kind
        if faults.keys() & {"size", "product", "stride", "data", "no_shape"}:
            shape, strides = [2, 2], [2, 1]
        steps = strides or [math.prod(shape[i + 1 :]) for i in range(len(shape))]
        reach = [step * (size - 1) * all(shape) for step, size in zip(steps, shape)]
        first, item = -sum(r for r in reach if r < 0), np.dtype(DTYPES[dtype]).itemsize
        data = np.arange(sum(map(abs, reach)) + all(shape)).astype(DTYPES[dtype])
        self.expected = np.lib.stride_tricks.as_strided(
            data[first:], shape, [step * item for step in steps]
        ).copy()

        shape = [faults.get("size", faults.get("product", size)) for size in shape]
        strides = strides and [faults.get("stride", step) for step in strides]
        code, bits = faults.get("dtype", dtype)
        tensor = DLTensor(
            data=faults.get("data", self._copied(data.tobytes())),
            device_type=faults.get("device_type", 2 if "gpu" in faults else 1),
            device_id=faults.get("gpu", 0),
            ndim=faults.get("ndim", len(shape)),
            code=code,
            bits=bits,
            lanes=faults.get("lanes", 1),
            shape=None if "no_shape" in faults else self._sizes(shape),
            strides=None if strides is None else self._sizes(strides),
            byte_offset=faults.get("byte_offset", first * item),
        )
        self.deleter = Deleter(self._delete)
        managed = bytes(Legacy(tensor=tensor, deleter=self.deleter))
        if kind is Versioned or "major" in faults:
            self.kind, major = Versioned, faults.get("major", 1)
            managed = bytes(Versioned(major, minor, None, self.deleter, 0, tensor))
            # Only the fields up to the deleter are common to all versions.
            managed = managed if major == 1 else managed[: Versioned.flags.offset]
        self.address = self._copied(managed)

    def _copied(self, data):
        self.blocks.append(libc.malloc(len(data)))
        c.memmove(self.blocks[-1], data, len(data))
        return self.blocks[-1]

    def _sizes(self, values):
        return c.cast(self._copied(np.array(values, np.int64).tobytes()), c.POINTER(c.c_int64))

    def _delete(self, _):
        self.deletions += 1
        for block in self.blocks:
            libc.free(block)

    def __dlpack_device__(self):
        return self.faults.get("device_answer", (1, 0))

    def __dlpack__(self, stream=None, max_version=None):
        if "answer" in self.faults:
            return self.faults["answer"]
        return _new(self.address, self.faults.get("name", NAMES[self.kind]), None)


@st.composite
def producers(draw):
    shape = draw(st.lists(st.integers(0, 4), max_size=4)) + [1] * draw(st.sampled_from([0, 0, 28]))
    strides = draw(st.none() | st.tuples(*[st.integers(-9, 9)] * len(shape)).map(list))
    names = draw(st.lists(st.sampled_from(sorted(FAULTS)), max_size=2))
    kind, dtype = draw(st.sampled_from([Legacy, Versioned])), draw(st.sampled_from(sorted(DTYPES)))
    minor = draw(st.integers(0, 2**32 - 1))
    return kind, dtype, shape, strides, minor, {name: draw(FAULTS[name]) for name in names}


def fuzz(bc, examples):
    met = set()

    @seed(0)
    @settings(
        max_examples=examples, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    @given(producers(), st.booleans())
    def run(fields, as_argument):
        producer = Producer(*fields)
        met.update(producer.faults or ["none"])
        try:
            tensor = bc.ops.add(producer, 0) if as_argument else bc.asarray(producer)
        except bc.BaracudaError as error:
            assert producer.faults, error
        else:
            assert not producer.faults, "a malformed capsule was taken"
            assert np.array_equal(tensor.numpy(), producer.expected)
            del tensor
        handed_over = not producer.faults.keys() & {"name", "answer", "device_answer"}
        assert producer.deletions == handed_over

    run()
    assert met == {*FAULTS, "none"}


if __name__ == "__main__":
    spec = importlib.util.spec_from_file_location("baracuda_core._native", sys.argv[1])
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
    import baracuda_core

    if sys.argv[2] == "lie":  # a rank beyond the shape's array, which no consumer can detect
        baracuda_core.asarray(Producer(Legacy, (2, 32), [1], None, 0, {"ndim": 2}))
    else:
        fuzz(baracuda_core, int(sys.argv[2]))
