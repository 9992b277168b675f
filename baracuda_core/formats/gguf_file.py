"""One GGUF file."""

import struct
from typing import TYPE_CHECKING, Any

import numpy as np

from baracuda_core.api.quant_tensor import QuantTensor
from baracuda_core.base import dtypes
from baracuda_core.base.errors import ArgumentValueError, require
from baracuda_core.base.extras import need
from baracuda_core.base.spec import Spec
from baracuda_core.families.quant.gguf_blocks import BLOCKS
from baracuda_core.formats.mapping import reading
from baracuda_core.formats.stored import File, Stored, Unreadable

if TYPE_CHECKING:
    import gguf
else:
    gguf = need("gguf")

_KINDS = {kind.value: kind.name for kind in gguf.GGMLQuantizationType}
_LISTED_BLOCKS = {kind.name: block for kind, block in gguf.GGML_QUANT_SIZES.items()}
_LENGTH, _WORD = struct.Struct("<Q"), struct.Struct("<I")


class _Header:
    """The package's reader trusts every count, so that a damaged one can fill the memory, and it
    stops at the first tensor of an unknown type."""

    def __init__(self, file: File) -> None:
        self.file, self.end = file, 0
        self._take(4)
        version = self._number(_WORD)
        require(version & 0xFFFF, "it is big-endian; convert it with gguf-convert-endian")
        require(version in (2, 3), f"it is GGUF version {version}, and only 2 and 3 are known")
        tensors, keys = self._number(_LENGTH), self._number(_LENGTH)
        file.require_length(_LENGTH.size * (tensors + keys))
        self.metadata: dict[str, Any] = {}
        for _ in range(keys):
            key = self._text()
            require(key not in self.metadata, f"it lists the key {key!r} twice")
            (self.metadata[key],) = self._values(self._number(_WORD), 1)
        self.entries = [self._entry() for _ in range(tensors)]
        alignment = self.metadata.get("general.alignment", gguf.GGUF_DEFAULT_ALIGNMENT)
        require(
            type(alignment) is int and alignment > 0 and alignment.bit_count() == 1,
            f"its general.alignment is {alignment!r:.80}, which is no power of two",
        )
        self.end += -self.end % alignment

    def _take(self, count: int) -> bytes:
        self.end += count
        if self.end > self.file.size:
            self.file.require_length(self.end)
        return self.file.stream.read(count)

    def _number(self, kind: struct.Struct) -> int:
        return int(kind.unpack(self._take(kind.size))[0])

    def _text(self) -> str:
        return self._take(self._number(_LENGTH)).decode("utf-8", "surrogateescape")

    def _values(self, code: int, count: int) -> list[Any]:
        kind = gguf.GGUFValueType(code)
        if dtype := gguf.GGUFReader.gguf_scalar_to_np.get(kind):
            return list(np.frombuffer(self._take(count * np.dtype(dtype).itemsize), dtype).tolist())
        self.file.require_length(self.end + count * _LENGTH.size)
        if kind == gguf.GGUFValueType.STRING:
            return [self._text() for _ in range(count)]
        return [self._values(self._number(_WORD), self._number(_LENGTH)) for _ in range(count)]

    def _entry(self) -> tuple[str, tuple[int, ...], int, int]:
        """A name, a shape, a type and an offset. The file lists the fastest axis first."""
        name, sizes = self._text(), self._values(gguf.GGUFValueType.UINT64, self._number(_WORD))
        return name, tuple(sizes[::-1]), self._number(_WORD), self._number(_LENGTH)


def read(file: File, raw: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    with reading(file.path):
        try:
            header = _Header(file)
        except ArgumentValueError:
            raise
        except (ValueError, RecursionError, struct.error) as error:
            raise ArgumentValueError(f"its header is truncated or damaged: {error}") from None
        file.require_unchanged()
    tensors: dict[str, Stored | QuantTensor | Unreadable] = {}
    end, previous = 0, None
    for name, shape, kind, offset in sorted(header.entries, key=lambda entry: entry[3]):
        format, start = _KINDS.get(kind, f"number {kind}"), header.end + offset
        with reading(file.path, name):
            require(name not in tensors, "the file lists it twice")
            tensors[name] = Unreadable(file, name, shape, f"its type, {format}, is unknown")
            if kind not in _KINDS:
                file.require_length(start)
                continue
            stored = Stored(file, name, start, _spec(format, shape))
            require(start >= end or not stored.spec.size, f"it starts before {previous!r} ends")
            if raw or stored.dtype is not dtypes.uint8:
                tensors[name] = stored
            elif format in BLOCKS:
                tensors[name] = QuantTensor(stored, format)
        end, previous = max(end, start + stored.spec.nbytes), name
    return tensors, header.metadata


def _spec(format: str, shape: tuple[int, ...]) -> Spec:
    if format.lower() in dtypes.BY_NAME:
        return Spec(shape, format.lower())
    weights, size = BLOCKS.get(format) or _LISTED_BLOCKS[format]
    require(
        shape and shape[-1] % weights == 0,
        f"its shape is {shape}, but a row of {format} is whole blocks of {weights}",
    )
    return Spec((*shape[:-1], shape[-1] // weights * size), dtypes.uint8)
