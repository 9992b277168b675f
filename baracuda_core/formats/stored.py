"""Tensors that are still in their file, and the reading of them."""

import errno
import os
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np
from numpy.typing import NDArray

from baracuda_core.api.tensor import Tensor
from baracuda_core.base.errors import FormatError, require
from baracuda_core.base.spec import Spec
from baracuda_core.formats.mapping import Bytes, reading, viewed

_ALIGNMENT = 64  # below this, JAX copies a host tensor
_CHUNK = 1 << 18  # compared at a time, within the L2 cache


def _aligned(count: int) -> Bytes:
    room = np.empty(count + _ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % _ALIGNMENT :][:count]


class File:
    """Held open, so that renaming, replacing or deleting its path leaves its bytes readable."""

    def __init__(self, path: Path) -> None:
        self.path, self._absolute, self.stream = path, path.absolute(), path.open("rb")
        weakref.finalize(self, self.stream.close)
        self._opened = os.fstat(self.stream.fileno())
        self.size = self._opened.st_size
        # A write within the same tick of the file system's clock would leave the time unchanged.
        # The tick is at most 10 ms, or 2 s where times are whole seconds.
        tick = 0.011 if self._opened.st_mtime_ns % 10**9 else 2
        if 0 <= (age := time.time() - self._opened.st_mtime) < tick:
            time.sleep(tick - age)

    def changed(self) -> bool:
        then, now = self._opened, os.fstat(self.stream.fileno())
        if (now.st_size, now.st_mtime_ns) != (then.st_size, then.st_mtime_ns):
            return True
        if now.st_ctime_ns == then.st_ctime_ns:
            return False
        # A writer can set mtime back, but not ctime. A new link, mode, owner or name moves it too.
        fields = "st_nlink", "st_mode", "st_uid", "st_gid"
        if any(getattr(now, field) != getattr(then, field) for field in fields):
            return False
        return self._absolute.exists() and os.path.samestat(now, self._absolute.stat())

    def require_unchanged(self) -> None:
        require(
            not self.changed(),
            "the file has been written to since it was opened; open it again, and to save over "
            "a file, take all its tensors first",
        )

    def require_length(self, needed: int) -> None:
        require(
            needed <= self.size,
            f"the file is truncated: it has {self.size} bytes, and {needed} are needed",
        )

    def read(self, start: int, count: int) -> Bytes:
        """A write moves the file's time before its bytes, so the check comes after the read."""
        self.require_length(start + count)
        data, done = _aligned(count), 0
        while done < count:  # one call reads at most 2 GiB
            more = os.preadv(self.stream.fileno(), [data[done:].data], start + done)
            if not more:
                break
            done += more
        self.require_unchanged()
        require(done == count, "the file is truncated")
        return data

    @cached_property
    def mapped(self) -> Bytes:
        """Copy on write: PyTorch ignores DLPack's read-only flag, so `add_` would crash."""
        try:
            return np.asarray(np.memmap(self.stream, mode="c"))
        except OSError as error:
            # Linux refuses a private writable map that is larger than memory and swap together.
            if error.errno != errno.ENOMEM:
                raise
            return np.asarray(np.memmap(self.stream, mode="r"))


class Stored:
    """Where a tensor lies. It has a shape and a dtype, which is all that a QuantTensor checks."""

    def __init__(self, file: File, name: str, start: int, spec: Spec) -> None:
        file.require_length(start + spec.nbytes)
        require(all(size < 1 << 48 for size in spec.shape), f"its shape is {spec.shape}")
        self.file, self.name, self.start, self.spec = file, name, start, spec
        self.shape, self.dtype = spec.shape, spec.dtype

    def read(self) -> Bytes:
        with reading(self.file.path, self.name):
            return self.file.read(self.start, self.spec.nbytes)

    def values(self) -> NDArray[Any]:
        return self.read().view(self.dtype.numpy).reshape(self.shape)

    def seen_as(self, spec: Spec) -> "Stored":
        return Stored(self.file, self.name, self.start, spec)

    def equals(self, data: Bytes) -> bool:
        """Whether the file would give these bytes."""
        descriptor = self.file.stream.fileno()
        parts = ((at, data[at : at + _CHUNK].tobytes()) for at in range(0, len(data), _CHUNK))
        same = all(os.pread(descriptor, len(part), self.start + at) == part for at, part in parts)
        return same and not self.file.changed()


class Converted(Stored):
    """A tensor that the ops want otherwise than its file has it. It is made when it is read."""

    def __init__(self, source: Stored, spec: Spec, make: Callable[[], NDArray[Any]]) -> None:
        self.file, self.name, self.start = source.file, source.name, source.start
        self.spec, self.shape, self.dtype, self._make = spec, spec.shape, spec.dtype, make

    def read(self) -> Bytes:
        data = _aligned(self.spec.nbytes)
        data.view(self.dtype.numpy).reshape(self.shape)[...] = self._make()
        return data

    def equals(self, data: Bytes) -> bool:
        return not self.file.changed() and np.array_equal(self.read(), data)


class Unreadable:
    """A tensor of an unknown type, which is an error only for whoever asks for it."""

    def __init__(self, file: File, name: str, shape: tuple[int, ...], reason: str) -> None:
        self.shape, self._message = shape, f"{file.path}: tensor {name!r}: {reason}"

    def error(self) -> FormatError:
        return FormatError(self._message)


class Loader:
    """Reads tensors as they are asked for. A tensor's memory is freed once nothing uses it and
    its file still holds the same bytes, so an edit in place lasts, as it would in a dict."""

    def __init__(self, mmap: bool) -> None:
        self._mmap = mmap
        self._held: dict[Stored, Bytes] = {}
        self._in_use: weakref.WeakValueDictionary[Stored, Bytes] = weakref.WeakValueDictionary()
        self._idle: SimpleQueue[Stored] = SimpleQueue()  # finalizers may call its `put`

    def __call__(self, stored: Stored) -> Tensor:
        if self._mmap and type(stored) is Stored and stored.start % stored.dtype.itemsize == 0:
            with reading(stored.file.path, stored.name):
                stored.file.require_unchanged()
            return viewed(stored.file.mapped[stored.start :][: stored.spec.nbytes], stored.spec)
        if (view := self._in_use.get(stored)) is None:
            data = self._held.get(stored)
            self._evict()
            data = self._held.setdefault(stored, stored.read() if data is None else data)
            view = self._in_use.setdefault(stored, data[:])
            weakref.finalize(view, self._idle.put, stored)
        return viewed(view, stored.spec)

    def _evict(self) -> None:
        with suppress(Empty):
            while True:
                stored = self._idle.get_nowait()
                data = self._held.get(stored)
                if data is not None and stored.equals(data) and stored not in self._in_use:
                    self._held.pop(stored, None)
