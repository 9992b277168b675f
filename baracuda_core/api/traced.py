"""What a fused function sees in the place of a tensor."""

import linecache
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from baracuda_core import catalog
from baracuda_core.base import dtypes
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError, OutOfRangeError
from baracuda_core.base.value import Value
from baracuda_core.catalog.signature import is_symbolic

_BINARY = {"add": "add", "sub": "sub", "mul": "mul", "truediv": "div", "floordiv": "floor_divide"}
_BINARY |= {"mod": "remainder", "pow": "pow", "matmul": "matmul"}
_BINARY |= {name: f"bitwise_{name}" for name in ("and", "or", "xor")}
_BINARY |= {"lshift": "bitwise_left_shift", "rshift": "bitwise_right_shift"}
_UNARY = {"neg": "neg", "abs": "abs", "invert": "bitwise_not"}
_CASTS = {"float": "float32", "double": "float64", "half": "float16", "bfloat16": "bfloat16"}
_CASTS |= {"int": "int32", "long": "int64", "bool": "bool"}
# NumPy's other methods, such as var, max and transpose, mean something else than our ops.
_AS_IN_NUMPY = {"sum", "mean", "prod", "any", "all", "argmax", "argmin", "squeeze", "astype"}
_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}


def users_line() -> str:
    frame: Any = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_LIBRARIES):
        frame = frame.f_back
    text = linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip()
    return f"{frame.f_code.co_filename}, line {frame.f_lineno}" + (f": `{text}`" if text else "")


_LIBRARIES = ("baracuda_", "torch.", "jax.", "numpy.", "cupy.")


def _sizes(given: Sequence[Any]) -> Any:
    return given[0] if len(given) == 1 and isinstance(given[0], list | tuple) else given


class Traced:
    """A tensor with a shape and a dtype, but no values yet. Every op is also a method of it."""

    __slots__ = ("__weakref__", "shared", "trace", "value")
    __array_ufunc__ = None  # so that an array leaves `array * traced` to us
    numpy_like = True

    def __init__(self, trace: Any, value: Value, shared: bool) -> None:
        self.trace, self.value = trace, value
        self.shared = shared  # whether another tensor has its memory

    def __repr__(self) -> str:
        return f"Traced({self.value})"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    @property
    def ndim(self) -> int:
        return self.value.ndim

    @property
    def size(self) -> Any:
        return self.value.size

    @property
    def dtype(self) -> Any:
        return self.value.dtype

    @property
    def device(self) -> Any:
        return self.value.device

    def _call(self, name: str, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        op = catalog.find(name)
        values = op.arguments(*args, **kwargs)
        inplace = "inplace" in op.names and values[op.names.index("inplace")]
        return self.trace.call(op, values, None, args[0] if inplace else out)

    def __getattr__(self, name: str) -> Any:
        if name in _CASTS:
            return lambda: self.to(_CASTS[name])
        differs = self.numpy_like and hasattr(np.ndarray, name) and name not in _AS_IN_NUMPY
        if differs or name not in catalog.names() or catalog.find(name).entry.serves:
            raise AttributeError(f"a tensor in a fused function has no {name!r}; call an op on it")
        names = catalog.find(name).names

        def method(*args: Any, **kwargs: Any) -> Any:
            kwargs = {k if k in names else _KEYWORDS.get(k, k): v for k, v in kwargs.items()}
            return self._call(name, self, *args, **kwargs)

        return method

    def to(self, dtype: Any) -> Any:
        dtype = dtypes.as_dtype(dtype.dtype if isinstance(dtype, Traced) else dtype)
        return self if dtype is self.value.dtype else self._call("astype", self, dtype)

    def reshape(self, *shape: Any) -> Any:
        return self._call("reshape", self, _sizes(shape))

    def permute(self, *dims: Any) -> Any:
        return self._call("permute", self, _sizes(dims))

    def swapaxes(self, first: int, second: int) -> Any:
        return self._call("transpose", self, first, second)

    @property
    def T(self) -> Any:
        return self.permute(*range(self.ndim)[::-1])

    @property
    def mT(self) -> Any:
        return self.swapaxes(-1, -2)

    def __len__(self) -> int:
        if not self.ndim:
            raise ArgumentTypeError("a 0-d tensor has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __pos__(self) -> Any:
        return self

    def __getitem__(self, index: Any) -> Any:
        """By ints, slices, None and ..., and by one tensor of indices."""
        items = list(index) if type(index) is tuple else [index]
        spare = self.ndim - sum(item is not None and item is not ... for item in items)
        if spare < 0 or sum(item is ... for item in items) > 1:
            raise OutOfRangeError(f"{users_line()}: too many indices for the shape {self.shape}")
        plain = [isinstance(item, int | np.integer) or is_symbolic(item) for item in items]
        others = [item for item, on in zip(items, plain) if not on and not isinstance(item, _BASIC)]
        if any(isinstance(item, bool | list) for item in items) or (
            others and sum(plain) + len(others) > 1
        ):
            raise ArgumentTypeError(
                f"{users_line()}: index by ints and slices, or by slices and one tensor"
            )
        x, d = self, 0
        for item, is_int in zip(items, plain):
            if item is ...:
                d += spare
            elif item is None:
                x, d = x._call("unsqueeze", x, d), d + 1
            elif isinstance(item, slice):
                x, d = x._sliced(d, item), d + 1
            elif is_int:
                if not -x.shape[d] <= item < x.shape[d]:
                    raise OutOfRangeError(f"{users_line()}: the index {item} is out of range")
                x = x._call("squeeze", x._call("narrow", x, d, item, 1), d)
            else:
                x, d = x._taken(d, item), d + item.ndim
        return x

    def _sliced(self, d: int, item: slice) -> Any:
        if item.step is None or item.step == 1:
            size = self.shape[d]
            start, stop = (
                default if end is None else max(end + size, 0) if end < 0 else min(end, size)
                for end, default in ((item.start, 0), (item.stop, size))
            )
            return self._call("narrow", self, d, start, max(stop - start, 0))
        chosen = range(*item.indices(self.shape[d]))
        if not chosen:
            return self._call("narrow", self, d, 0, 0)
        if chosen.step < 0:
            x = self._call("flip", self, (d,))
            start = self.shape[d] - 1 - chosen.start
            return x._sliced(d, slice(start, start - len(chosen) * chosen.step, -chosen.step))
        # Every step-th element is one column of a matrix.
        before, rows = chosen.start % chosen.step, len(chosen)
        short = chosen.start - before + rows * chosen.step - self.shape[d]
        x = (
            self._call("pad", self, (0, 0) * (self.ndim - 1 - d) + (0, short))
            if short > 0
            else self
        )
        x = x._call("narrow", x, d, chosen.start - before, rows * chosen.step)
        x = x.reshape(*x.shape[:d], rows, chosen.step, *x.shape[d + 1 :])
        return x._call("squeeze", x._call("narrow", x, d + 1, before, 1), d + 1)

    def _taken(self, d: int, indices: Any) -> Any:
        indices = self.trace.traced(indices)
        if indices.value.dtype.kind != "int":
            raise ArgumentTypeError(
                f"{users_line()}: indices must be signed integers; for a mask, use where"
            )
        indices = self._call("where", indices < 0, indices + self.shape[d], indices)
        taken = self._call("index_select", self, d, indices.reshape(-1))
        return taken.reshape(*self.shape[:d], *indices.shape, *self.shape[d + 1 :])

    def __setitem__(self, *_: Any) -> NoReturn:
        raise ArgumentTypeError(
            f"{users_line()}: a fused function assigns no elements; use where or cat"
        )

    def _no_value(self, *_: Any, **__: Any) -> NoReturn:
        raise ArgumentValueError(
            f"{users_line()}: a tensor in a fused function has no value to branch on or convert; "
            "use Baracuda's ops on it, such as where(condition, a, b)"
        )

    __bool__ = __int__ = __float__ = __complex__ = __index__ = __array__ = __dlpack__ = _no_value
    item = tolist = numpy = _no_value
    __hash__ = object.__hash__


class NumpyTraced(Traced):
    """For the frameworks whose dtypes are NumPy's."""

    __slots__ = ()

    @property
    def dtype(self) -> Any:
        return self.value.dtype.numpy


_BASIC = (slice, type(None), type(...))


def _operator(name: str, form: str) -> Callable[..., Any]:
    def method(self: Traced, *others: Any) -> Any:
        operands = (*others, self) if form == "r" else (self, *others)
        return self._call(
            name, *operands, out=self if form == "i" and self.trace.in_place else None
        )

    return method


for _name, _op in _BINARY.items():
    for _form in ("", "r", "i"):
        setattr(Traced, f"__{_form}{_name}__", _operator(_op, _form))
for _name, _op in (_UNARY | {name: name for name in ("eq", "ne", "lt", "le", "gt", "ge")}).items():
    setattr(Traced, f"__{_name}__", _operator(_op, ""))
