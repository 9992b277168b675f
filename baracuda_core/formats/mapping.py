"""A file in memory, and tensors that lie in it."""

import errno
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from baracuda_core import _native
from baracuda_core.errors import ArgumentTypeError, ArgumentValueError, FormatError, require
from baracuda_core.spec import Spec
from baracuda_core.tensor import Tensor

Bytes = NDArray[np.uint8]


@contextmanager
def reading(path: Path, tensor: str | None = None) -> Iterator[None]:
    """Turns a failed check into a FormatError that names the file and the tensor."""
    try:
        yield
    except (ArgumentTypeError, ArgumentValueError) as error:
        place = path if tensor is None else f"{path}: tensor {tensor!r}"
        raise FormatError(f"{place}: {error}") from None


def mapped(path: Path) -> Bytes:
    """Copy on write: PyTorch ignores DLPack's read-only flag, so `add_` would crash otherwise."""
    try:
        return np.asarray(np.memmap(path, mode="c"))
    except OSError as error:
        # Linux refuses a private writable map that is larger than memory and swap together.
        if error.errno != errno.ENOMEM:
            raise
        return np.asarray(np.memmap(path, mode="r"))


def bytes_at(file: Bytes, start: int, count: int) -> Bytes:
    require(
        start + count <= len(file),
        f"the file is truncated: it has {len(file)} bytes, and {start + count} are needed",
    )
    return file[start : start + count]


def viewed(data: Bytes, spec: Spec) -> Tensor:
    """The bytes as a tensor. They are copied only if they are not aligned for its dtype."""
    require(
        all(0 <= size < 1 << 48 for size in spec.shape) and len(data) == spec.nbytes,
        f"{spec.dtype} of shape {spec.shape} takes {spec.nbytes} bytes, but it has {len(data)}",
    )
    if data.ctypes.data % spec.dtype.itemsize:
        data = data.copy()
    return _native.import_array(data)._view(spec.shape, spec.strides, spec.dtype.code, 0)


def bytes_of(tensor: Tensor) -> Bytes:
    return tensor.numpy().reshape(-1).view(np.uint8)


def json_object(text: bytes, what: str) -> dict[str, Any]:
    try:
        parsed = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ArgumentValueError(f"{what} is not valid JSON: {error}") from None
    require(isinstance(parsed, dict), f"{what} is not a JSON object")
    return dict(parsed)


def read_json(path: Path) -> dict[str, Any]:
    """Empty where there is no such file."""
    with reading(path):
        return json_object(path.read_bytes(), "the file") if path.is_file() else {}
