"""Universal Binary JSON as cuDNN's frontend writes it: containers state no count and no type."""

import struct
from io import BytesIO
from typing import Any

_CONSTANTS = {b"Z": None, b"T": True, b"F": False}
_NUMBERS = {b"i": ">b", b"U": ">B", b"I": ">h", b"l": ">i", b"L": ">q", b"d": ">f", b"D": ">d"}


def loads(data: bytes) -> Any:
    stream = BytesIO(data)
    return _value(stream, stream.read(1))


def _value(stream: BytesIO, marker: bytes) -> Any:
    if marker in _CONSTANTS:
        return _CONSTANTS[marker]
    if form := _NUMBERS.get(marker):
        return struct.unpack(form, stream.read(struct.calcsize(form)))[0]
    if marker in (b"S", b"H"):  # a string, or the digits of a number past int64
        return _text(stream, stream.read(1))
    if marker == b"[":
        return [_value(stream, item) for item in iter(lambda: stream.read(1), b"]")]
    if marker == b"{":
        keys = (_text(stream, length) for length in iter(lambda: stream.read(1), b"}"))
        return {key: _value(stream, stream.read(1)) for key in keys}
    raise RuntimeError(f"its plan has the unknown marker {marker!r}")


def _text(stream: BytesIO, length: bytes) -> str:
    return stream.read(_value(stream, length)).decode()
