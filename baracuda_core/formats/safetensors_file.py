"""One safetensors file."""

from pathlib import Path
from typing import Any

from baracuda_core import dtypes
from baracuda_core.errors import ArgumentValueError, FormatError, require
from baracuda_core.extras import need
from baracuda_core.formats.mapping import Bytes, bytes_at, json_object, mapped, reading, viewed
from baracuda_core.spec import Spec
from baracuda_core.tensor import Tensor

_LONGEST_HEADER = 100_000_000  # the format's own limit
_DTYPES = {d.ctype.upper(): d for d in dtypes.ALL if d is not dtypes.complex128}
_DTYPES |= {"F8_E4M3": _DTYPES.pop("E4M3"), "F8_E5M2": _DTYPES.pop("E5M2")}


def read(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The package checks the file as a whole. Its tensors are copies, its NumPy side has no bf16
    or FP8, and its errors seldom name a tensor: so the views are made from the header's offsets."""
    safetensors, file = need("safetensors"), mapped(path)
    with reading(path):
        length = int.from_bytes(bytes_at(file, 0, 8).tobytes(), "little")
        require(length <= _LONGEST_HEADER, f"its header claims {length} bytes")
        header = json_object(bytes_at(file, 8, length).tobytes(), "its header")
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in header.items():
        with reading(path, name):
            tensors[name] = _tensor(file, 8 + length, entry)
    try:
        with safetensors.safe_open(path, "numpy") as checked:
            return tensors, checked.metadata() or {}
    except safetensors.SafetensorError as error:
        raise FormatError(f"{path}: {error}") from None


def _tensor(file: Bytes, base: int, entry: Any) -> Tensor:
    match entry:
        case {"dtype": str(dtype), "shape": [*shape], "data_offsets": [start, end]} if all(
            type(number) is int and number >= 0 for number in (*shape, start, end)
        ):
            require(dtype in _DTYPES, f"its dtype {dtype} is not one of {', '.join(_DTYPES)}")
            return viewed(bytes_at(file, base + start, end - start), Spec(shape, _DTYPES[dtype]))
    raise ArgumentValueError(f"its entry in the header is malformed: {entry!r:.200}")
