"""One safetensors file."""

from typing import Any

from baracuda_core.base import dtypes
from baracuda_core.base.errors import ArgumentValueError, FormatError, require
from baracuda_core.base.extras import need
from baracuda_core.base.spec import Spec
from baracuda_core.formats.mapping import json_object, reading
from baracuda_core.formats.stored import File, Stored, Unreadable

_LONGEST_HEADER = 100_000_000  # the format's own limit
_DTYPES = {d.ctype.upper(): d for d in dtypes.ALL if d is not dtypes.complex128}
_DTYPES |= {"F8_E4M3": _DTYPES.pop("E4M3"), "F8_E5M2": _DTYPES.pop("E5M2")}


def read(file: File) -> tuple[dict[str, Stored | Unreadable], dict[str, Any]]:
    """The package checks the file as a whole. Its NumPy side has no bf16 or FP8, and its errors
    seldom name a tensor: so tensors are read from the header's offsets."""
    safetensors = need("safetensors")
    with reading(file.path):
        length = int.from_bytes(file.read(0, 8).tobytes(), "little")
        require(length <= _LONGEST_HEADER, f"its header claims {length} bytes")
        header = json_object(file.read(8, length).tobytes(), "its header")
    metadata = header.pop("__metadata__", None) or {}
    tensors = {}
    for name, entry in header.items():
        with reading(file.path, name):
            tensors[name] = _tensor(file, name, 8 + length, entry)
    try:
        with safetensors.safe_open(file.path, "numpy"):
            return tensors, metadata
    except safetensors.SafetensorError as error:
        unknown = (x.error() for x in tensors.values() if isinstance(x, Unreadable))
        raise next(unknown, FormatError(f"{file.path}: {error}")) from None


def _tensor(file: File, name: str, base: int, entry: Any) -> Stored | Unreadable:
    match entry:
        case {"dtype": str(dtype), "shape": [*shape], "data_offsets": [start, end]} if all(
            type(number) is int and number >= 0 for number in (*shape, start, end)
        ):
            file.require_length(base + end)
            if dtype not in _DTYPES:
                reason = f"its dtype {dtype} is not one of {', '.join(_DTYPES)}"
                return Unreadable(file, name, tuple(shape), reason)
            spec = Spec(shape, _DTYPES[dtype])
            require(
                end - start == spec.nbytes,
                f"{spec.dtype} of shape {spec.shape} takes {spec.nbytes} bytes, "
                f"but it has {end - start}",
            )
            return Stored(file, name, base + start, spec)
    raise ArgumentValueError(f"its entry in the header is malformed: {entry!r:.200}")
