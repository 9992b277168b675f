"""One GGUF file."""

import struct
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from baracuda_core import dtypes
from baracuda_core.errors import ArgumentValueError, require
from baracuda_core.extras import need
from baracuda_core.families.quant.gguf_blocks import block_of
from baracuda_core.formats.mapping import Bytes, bytes_at, mapped, reading, viewed
from baracuda_core.quant_tensor import QuantTensor
from baracuda_core.spec import Spec
from baracuda_core.tensor import Tensor

if TYPE_CHECKING:
    import gguf
else:
    gguf = need("gguf")

_LENGTH = struct.Struct("<Q")
_KINDS = {kind.value: kind.name for kind in gguf.GGMLQuantizationType}


class _Header(gguf.GGUFReader):
    """The package's reader trusts every count, so that a damaged one can fill the memory, and it
    makes NumPy arrays of each item of a vocabulary. This one checks, and reads arrays whole."""

    def __init__(self, path: Path, file: Bytes) -> None:
        self.file = file
        self.entries: list[gguf.ReaderField] = []
        super().__init__(path)

    def _get(
        self, offset: int, dtype: Any, count: int = 1, override_order: Any = None
    ) -> NDArray[Any]:
        require(self.byte_order == "I", "it is big-endian; convert it with gguf-convert-endian")
        data = bytes_at(self.file, int(offset), int(count) * np.dtype(dtype).itemsize)
        return np.frombuffer(data, dtype)

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> tuple[int, Any, Any, Any]:
        """Each field gets one part, which holds its Python value."""
        kind = gguf.GGUFValueType(raw_type)
        (value,), end = self._values(orig_offs, kind, 1)
        part = np.empty(1, object)
        part[0] = value
        return end - orig_offs, [part], [0], [kind]

    def _values(self, offset: int, kind: gguf.GGUFValueType, count: int) -> tuple[list[Any], int]:
        if dtype := self.gguf_scalar_to_np.get(kind):
            numbers = self._get(offset, dtype, count)
            return numbers.tolist(), offset + numbers.nbytes
        bytes_at(self.file, offset, count * _LENGTH.size)
        values: list[Any] = []
        memory = self.file.data
        for _ in range(count):
            if kind == gguf.GGUFValueType.ARRAY:
                inner, length = struct.unpack("<IQ", bytes_at(self.file, offset, 12).data)
                items, offset = self._values(offset + 12, gguf.GGUFValueType(inner), length)
                values.append(items)
            else:
                start = offset + _LENGTH.size
                offset = start + _LENGTH.unpack_from(memory, offset)[0]
                if offset > len(memory):
                    bytes_at(self.file, start, offset - start)
                values.append(str(memory[start:offset], "utf-8", "surrogateescape"))
        return values, offset

    def _build_tensors(self, start_offs: int, fields: list[gguf.ReaderField]) -> None:
        self.entries = fields


def read(path: Path, raw: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    file = mapped(path)
    with reading(path):
        try:
            header = _Header(path, file)
        except ArgumentValueError:
            raise
        except (ValueError, KeyError, OverflowError, RecursionError, struct.error) as error:
            raise ArgumentValueError(f"its header is truncated or damaged: {error}") from None
    tensors: dict[str, Tensor | QuantTensor] = {}
    end, previous = 0, None
    for entry in sorted(header.entries, key=lambda entry: int(entry.parts[5][0])):
        dims, (kind,), (offset,) = (part.tolist() for part in entry.parts[3:])
        start = int(header.data_offset) + offset
        with reading(path, entry.name):
            require(entry.name not in tensors, "the file lists it twice")
            format = _KINDS.get(kind, f"number {kind}")
            spec = _stored(format, tuple(dims[::-1]))
            data = viewed(bytes_at(file, start, spec.nbytes), spec)
            require(start >= end or not spec.size, f"it starts before {previous!r} ends")
            packed = spec.dtype is dtypes.uint8 and not raw
            tensors[entry.name] = QuantTensor(data, format) if packed else data
        end, previous = max(end, start + spec.nbytes), entry.name
    metadata = {name: field.parts[-1].tolist()[0] for name, field in header.fields.items()}
    return tensors, {k: v for k, v in metadata.items() if not k.startswith("GGUF.")}


def _stored(format: str, shape: tuple[int, ...]) -> Spec:
    if format.lower() in dtypes.BY_NAME:
        return Spec(shape, format.lower())
    weights, size = block_of(format)
    require(
        shape and shape[-1] % weights == 0,
        f"its shape is {shape}, but a row of {format} is whole blocks of {weights}",
    )
    return Spec((*shape[:-1], shape[-1] // weights * size), dtypes.uint8)
