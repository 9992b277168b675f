"""What a fused function sees in the place of a tensor."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import numpy as np

from baracuda_core import catalog
from baracuda_core.api.methods import sizes
from baracuda_core.api.tensor import Tensor
from baracuda_core.api.traced_indexing import TracedIndexer
from baracuda_core.api.users_line import users_line
from baracuda_core.base import dtypes
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError
from baracuda_core.base.value import Value
from baracuda_core.catalog.op import Op

_BINARY = {"add": "add", "sub": "sub", "mul": "mul", "truediv": "div", "floordiv": "floor_divide"}
_BINARY |= {"mod": "remainder", "pow": "pow", "matmul": "matmul"}
_BINARY |= {name: f"bitwise_{name}" for name in ("and", "or", "xor")}
_BINARY |= {"lshift": "bitwise_left_shift", "rshift": "bitwise_right_shift"}
_ONE_FORM = {name: name for name in ("neg", "abs", "eq", "ne", "lt", "le", "gt", "ge")}
_ONE_FORM |= {"invert": "bitwise_not"}
_OF_TENSOR = """__array_namespace__ __pos__ all any argmax argmin astype clip conj copy flatten
    imag max mean min prod ravel real squeeze std sum to_device transpose var"""
_CASTS = {"float": "float32", "double": "float64", "half": "float16", "bfloat16": "bfloat16"}
_CASTS |= {"int": "int32", "long": "int64", "bool": "bool"}
# NumPy's other methods, such as var and sort, mean something else than our ops of their names.
_AS_IN_NUMPY = {"sum", "mean", "prod", "any", "all", "argmax", "argmin", "squeeze", "astype"}
_FROM_NUMPY = {"max": "amax", "min": "amin", "clip": "clamp"}
_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}


def op_named(name: str) -> Op | None:
    """A public op, built in or a user's."""
    try:
        return catalog.public(name)
    except ArgumentValueError:
        return None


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

    def apply(self, name: str, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        """Records an op in this tensor's trace. A keyword may be spelt as in NumPy."""
        op = catalog.find(name)
        if kwargs:
            kwargs = {k if k in op.names else _KEYWORDS.get(k, k): v for k, v in kwargs.items()}
        try:
            values = op.arguments(*args, **kwargs)
        except TypeError as error:
            raise ArgumentTypeError(f"{users_line()}: {error}") from None
        inplace = "inplace" in op.names and values[op.names.index("inplace")]
        return self.trace.call(op, values, None, args[0] if inplace else out)

    def __getattr__(self, name: str) -> Any:
        if name in _CASTS:
            return partial(self.to, _CASTS[name])
        if self.numpy_like and name in _FROM_NUMPY:
            return partial(self.apply, _FROM_NUMPY[name], self)
        if self.numpy_like and name == "transpose":
            return lambda *axes: self.permute(*axes) if axes else self.T
        differs = self.numpy_like and hasattr(np.ndarray, name) and name not in _AS_IN_NUMPY
        op = None if name.startswith("_") or differs else op_named(name.removesuffix("_"))
        # PyTorch's `x.normal_()` and its like ignore the values of x, which our ops would read.
        if not op or (name.endswith("_") and op.of_type("Generator")):
            raise AttributeError(f"a tensor in a fused function has no {name!r}; call an op on it")
        out = self if name.endswith("_") else None
        return partial(self.apply, op.name, self, out=out)

    def to(self, dtype: Any) -> Any:
        dtype = dtypes.as_dtype(dtype.dtype if isinstance(dtype, Traced) else dtype)
        return self if dtype is self.value.dtype else self.apply("astype", self, dtype)

    def detach(self) -> Any:
        return self.apply("stop_gradient", self)

    def reshape(self, *shape: Any) -> Any:
        return self.apply("reshape", self, sizes(shape))

    def permute(self, *dims: Any) -> Any:
        return self.apply("permute", self, sizes(dims))

    def swapaxes(self, first: int, second: int) -> Any:
        return self.apply("transpose", self, first, second)

    @property
    def T(self) -> Any:
        return self.permute(*range(self.ndim)[::-1])

    @property
    def mT(self) -> Any:
        return self.swapaxes(-1, -2)

    __len__, __iter__ = Tensor.__len__, Tensor.__iter__

    def __pos__(self) -> Any:
        return self

    def __getitem__(self, index: Any) -> Any:
        return TracedIndexer(self, index, self.numpy_like).get()

    def __setitem__(self, index: Any, value: Any) -> None:
        TracedIndexer(self, index, self.numpy_like).set(value)

    def _no_value(self, *_: Any, **__: Any) -> NoReturn:
        raise ArgumentValueError(
            f"{users_line()}: a tensor in a fused function has no value to branch on or convert; "
            "use Baracuda's ops on it, such as where(condition, a, b)"
        )

    __bool__ = __int__ = __float__ = __complex__ = __index__ = __array__ = __dlpack__ = _no_value
    item = tolist = numpy = _no_value
    __hash__ = object.__hash__


class TracedArray(Traced):
    """In the core and in CuPy: it has the operators and the methods of a bc.Tensor."""

    __slots__ = ()


def _operator(name: str, form: str) -> Callable[..., Any]:
    def method(self: Traced, *others: Any) -> Any:
        operands = (*others, self) if form == "r" else (self, *others)
        if name in ("eq", "ne") and others[0] is None:
            return NotImplemented
        in_place = form == "i" and self.trace.in_place
        return self.apply(name, *operands, out=self if in_place else None)

    return method


def _unless_in_mod(usual: Callable[..., Any], in_mod: Callable[..., Any]) -> Callable[..., Any]:
    """A mod's scalars keep the ops' promotion, which never widens them to float64."""

    def method(self: Traced, *others: Any) -> Any:
        return (in_mod if self.trace.functions.is_running else usual)(self, *others)

    return method


_OPERATORS = {f"__{f}{n}__": _operator(op, f) for n, op in _BINARY.items() for f in ("", "r", "i")}
_OPERATORS |= {f"__{name}__": _operator(op, "") for name, op in _ONE_FORM.items()}
for _name, _method in _OPERATORS.items():
    setattr(Traced, _name, _method)
    setattr(TracedArray, _name, _unless_in_mod(vars(Tensor)[_name], _method))
for _name in _OF_TENSOR.split():
    setattr(TracedArray, _name, vars(Tensor)[_name])
