"""DLPack capsules built field by field, as a producer in C would."""

import ctypes as c

import numpy as np


class DLTensor(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("device_type", c.c_int32),
        ("device_id", c.c_int32),
        ("ndim", c.c_int32),
        ("code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("byte_offset", c.c_uint64),
    )


Deleter = c.CFUNCTYPE(None, c.c_void_p)


class Legacy(c.Structure):
    _fields_ = (("tensor", DLTensor), ("context", c.c_void_p), ("deleter", Deleter))


class Versioned(c.Structure):
    _fields_ = (
        ("major", c.c_uint32),
        ("minor", c.c_uint32),
        ("context", c.c_void_p),
        ("deleter", Deleter),
        ("flags", c.c_uint64),
        ("tensor", DLTensor),
    )


_new = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)(("PyCapsule_New", c.pythonapi))
_pointer = c.PYFUNCTYPE(c.c_void_p, c.py_object, c.c_char_p)(("PyCapsule_GetPointer", c.pythonapi))
NAMES = {Legacy: b"dltensor", Versioned: b"dltensor_versioned"}


def contents(capsule, kind):
    return kind.from_address(_pointer(capsule, NAMES[kind]))


class Producer:
    """float32 0, 1, 2, ... on the host, with any field of the DLTensor overridden."""

    def __init__(self, shape=(2,), strides=None, kind=Versioned, major=1, flags=0, **fields):
        self.data, self.deletions, self.streams = np.arange(64, dtype=np.float32), 0, []
        self.arrays = [None if x is None else (c.c_int64 * len(x))(*x) for x in (shape, strides)]
        usual = {"data": self.data.ctypes.data, "device_type": 1, "code": 2, "bits": 32, "lanes": 1}
        usual.update(ndim=len(shape or ()), shape=self.arrays[0], strides=self.arrays[1])
        version = {"major": major, "flags": flags} if kind is Versioned else {}
        self.managed = kind(
            tensor=DLTensor(**{**usual, **fields}), deleter=Deleter(self._delete), **version
        )

    def _delete(self, _):
        self.deletions += 1

    def __dlpack_device__(self):
        return 1, 0

    def __dlpack__(self, stream=None, max_version=None):
        self.streams.append(stream)
        return _new(c.addressof(self.managed), NAMES[type(self.managed)], None)
