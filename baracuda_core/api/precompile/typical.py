"""Calls that stand for an op's ordinary use: dense tensors, over a ladder of widths and heights.

They are an entry's samples, or its signature filled in, with the first tensor's last and first
sizes replaced wherever they occur. Many are invalid, and the caller drops those.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import numpy as np

from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.base.spec import Spec
from baracuda_core.base.trees import leaves
from baracuda_core.catalog.op import Op

# A row kernel's class changes at each quarter of the way between two powers of two.
WIDTHS = tuple(step << shift for shift in range(3, 16) for step in (4, 5, 6, 7))
_HEIGHTS = (1, 32, 16384)
_MOST_ELEMENTS = 1 << 33
_MOST_SAMPLES = 2
_ROWS, _COLUMNS = 37, 64  # of a call made from a signature
_USUAL = {"dim": -1, "dims": -1, "normalized_shape": _COLUMNS, "k": 8, "dtype": "float32"}


class _Placeholder(Spec):
    """For a sample's tensor. What changes only its values changes nothing."""

    __slots__ = ()

    def _same(self, *_: Any, **__: Any) -> "_Placeholder":
        return self

    __add__ = __sub__ = __mul__ = __rmul__ = __truediv__ = __neg__ = _same
    abs = sign = round = exp = sigmoid = softmax = log_softmax = _same

    def to(self, dtype: DType) -> "_Placeholder":
        return _Placeholder(self.shape, dtype)


def _from_samples(op: Op, dtype: DType) -> Iterator[Sequence[Any]]:
    def t(*shape: int, domain: Any = None, dtype: DType = dtype) -> Spec:
        return _Placeholder(shape, dtype)

    def tensor(data: Any, dtype: DType | None = None) -> Spec:
        array = np.asarray(data)
        return _Placeholder(
            array.shape, dtype or ("f32" if array.dtype.kind == "f" else array.dtype)
        )

    def floats(*shape: int, dtype: DType = dtypes.float32) -> Spec:
        return _Placeholder(shape, dtype)

    torch = SimpleNamespace(**dtypes.BY_NAME, tensor=tensor, rand=floats, zeros=floats, ones=floats)
    scope = {"t": t, "index": lambda _, *shape: _Placeholder(shape, dtypes.int64), "torch": torch}
    scope.update(call=op.arguments, dtype=dtype, inf=math.inf, nan=math.nan)
    for text in op.entry.samples:
        with suppress(AttributeError, NameError, TypeError):  # it takes more of PyTorch
            yield eval(f"call({text})", scope)


def _from_signature(op: Op, dtype: DType) -> Iterator[Sequence[Any]]:
    def usual(name: str, types: Sequence[str]) -> Any:
        tensor = Spec((_ROWS, _COLUMNS), dtypes.bool_ if name in ("condition", "mask") else dtype)
        if "Tensor" in types or "Operand" in types:
            return tensor
        return [tensor, tensor] if "Tensors" in types else _USUAL.get(name, 1)

    named = {p.name: usual(p.name, p.types) for p in op.parameters if p.default is None}
    yield op.arguments(**named)
    if "dim" in op.names and "dim" not in named:
        yield op.arguments(**named, dim=-1)
    if len(named) > 1 and (last := op.parameters[len(named) - 1]).name in op.operands:
        yield op.arguments(**{**named, last.name: Spec((_COLUMNS,), dtype)})
        if "Operand" in last.types:
            yield op.arguments(**{**named, last.name: 1.0 if dtype.inexact else 1})


def _without_options(op: Op, values: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """The call, then with its optional tensors dropped one by one from the end."""
    values = list(values)
    yield list(values)
    for i, parameter in reversed([*enumerate(op.parameters)]):
        if parameter.default == "None" and isinstance(values[i], Spec):
            values[i] = None
            yield list(values)


def _with_default_numbers(op: Op, values: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """The call, then with no optional float: a formula's default is a literal in its kernel."""
    yield values
    dropped = [p.default == "None" and type(v) is float for p, v in zip(op.parameters, values)]
    if any(dropped):
        yield [None if drop else value for drop, value in zip(dropped, values)]


def _resized(value: Any, sizes: dict[int, int], device: str) -> Any:
    if isinstance(value, Spec):
        return Spec([sizes.get(size, size) for size in value.shape], value.dtype, None, device)
    if isinstance(value, list | tuple):
        return type(value)(_resized(item, sizes, device) for item in value)
    # Small ints are more often axes than sizes.
    return sizes.get(value, value) if type(value) is int and value > 4 else value


def typical_calls(op: Op, dtype: DType, widths: Sequence[int], device: str) -> Iterator[list[Any]]:
    samples = [*_from_samples(op, dtype)][:_MOST_SAMPLES]
    if own := op.entry.traits.get("definition"):
        samples = [[*own.specs(dtype, sample, device).values()] for sample in own.samples]
        yield from map(list, samples)
    elif not samples or op.formula or "dim" in op.names:
        samples += _from_signature(op, dtype)
    samples = [form for sample in samples for form in _with_default_numbers(op, sample)]
    for values in (form for sample in samples for form in _without_options(op, sample)):
        shape = next((v.shape for v in leaves(values) if isinstance(v, Spec) and v.shape), (0,))
        for width in widths:
            for height in _HEIGHTS if shape[0] != shape[-1] else (width,):
                call = _resized(list(values), {shape[0]: height, shape[-1]: width}, device)
                if all(v.size <= _MOST_ELEMENTS for v in leaves(call) if isinstance(v, Spec)):
                    yield call
