"""Bytes as tensors and as JSON, with errors that name their file."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from baracuda_core import _native
from baracuda_core.api.tensor import Tensor
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError, FormatError, require
from baracuda_core.base.spec import Spec

Bytes = NDArray[np.uint8]


@contextmanager
def reading(path: Path, tensor: str | None = None) -> Iterator[None]:
    """Turns a failed check into a FormatError that names the file and the tensor."""
    try:
        yield
    except (ArgumentTypeError, ArgumentValueError) as error:
        place = path if tensor is None else f"{path}: tensor {tensor!r}"
        raise FormatError(f"{place}: {error}") from None


def viewed(data: Bytes, spec: Spec) -> Tensor:
    """The bytes as a tensor, which keeps `data` alive."""
    return _native.import_array(data)._view(spec.shape, spec.strides, spec.dtype.code, 0)


def _unambiguous(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    last = dict(pairs)
    for key, value in pairs:
        if value is not last[key] and value != last[key]:
            raise ValueError(f"it gives {key!r} twice, as {value!r:.80} and {last[key]!r:.80}")
    return last


def json_value(text: bytes, what: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_unambiguous)
    except (ValueError, RecursionError) as error:
        raise ArgumentValueError(f"{what} is not valid JSON: {error}") from None


def json_object(text: bytes, what: str) -> dict[str, Any]:
    parsed = json_value(text, what)
    require(isinstance(parsed, dict), f"{what} is not a JSON object")
    return dict(parsed)


def read_json(path: Path) -> dict[str, Any]:
    """Empty where there is no such file."""
    if not os.path.lexists(path):
        return {}
    with reading(path):
        require(path.is_file(), "it is a folder, or a link to a file that is missing")
        return json_object(path.read_bytes(), "the file")
