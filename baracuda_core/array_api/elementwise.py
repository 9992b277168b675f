"""The standard's elementwise functions."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from baracuda_core import _native, ops
from baracuda_core.array_api import promotion
from baracuda_core.array_api.comparison import compare
from baracuda_core.array_api.promotion import (
    NUMBERS,
    Array,
    as_floating,
    binary,
    dtype_of,
    internal,
)
from baracuda_core.array_api.views import viewed
from baracuda_core.base import dtypes

Unary = Callable[[Array], Array]
Binary = Callable[[Any, Any], Array]
_Function = TypeVar("_Function", Unary, Binary)


def _named(function: _Function, name: str, op: str) -> _Function:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"The op `{op}`, with NumPy's promotion."
    return function


def _unary(name: str, op: str = "", inexact: bool = False) -> Unary:
    def function(x: Array, /) -> Array:
        return getattr(ops, op or name)(as_floating(x) if inexact else x)

    return _named(function, name, op or name)


def _rounding(name: str) -> Unary:
    def function(x: Array, /) -> Array:
        if (dtype := dtype_of(x)).kind == "complex":
            return ops.complex(function(ops.real(x)), function(ops.imag(x)))
        return getattr(ops, name)(x) if dtype.inexact else ops.astype(x, dtype)

    return _named(function, name, name)


def _binary(name: str, op: str = "", compute: Callable[..., Array] = binary) -> Binary:
    def function(x1: Any, x2: Any, /) -> Array:
        return compute(op or name, x1, x2)

    return _named(function, name, op or name)


def _of_arrays(name: str, x1: Any, x2: Any, inexact: bool = False) -> Array:
    """For an op that takes no numbers."""
    dtype = promotion.result_type(x1, x2)
    dtype = promotion.floating(dtype) if inexact else dtype
    return getattr(ops, name)(*promotion.in_dtype(dtype, x1, x2, as_arrays=True))


def power(name: str, x1: Any, x2: Any, out: Array = None) -> Array:
    """A small literal exponent takes products, where the general kernel takes a logarithm."""
    if type(x2) is int and 2 <= x2 <= 4 and dtype_of(x1).kind == "float":
        return ops.integer_pow(x1, x2, out=out)
    return binary(name, x1, x2, out=out)


def quotient(name: str, x1: Any, x2: Any, out: Array = None) -> Array:
    return binary(name, x1, x2, True, out)


def floored(name: str, x1: Any, x2: Any, out: Array = None) -> Array:
    is_float = promotion.result_type(x1, x2).kind == "float"
    return binary("floor_of_quotient" if is_float else name, x1, x2, out=out)


_inexact, _of_floats = partial(_unary, inexact=True), partial(_of_arrays, inexact=True)

abs: Unary = _unary("abs")
acos = _inexact("acos")
acosh = _inexact("acosh")
add = _binary("add")
asin = _inexact("asin")
asinh = _inexact("asinh")
atan = _inexact("atan")
atan2 = _binary("atan2", compute=_of_floats)
atanh = _inexact("atanh")
bitwise_and = _binary("bitwise_and")
bitwise_invert: Unary = _unary("bitwise_invert", "bitwise_not")
bitwise_left_shift = _binary("bitwise_left_shift")
bitwise_or = _binary("bitwise_or")
bitwise_right_shift = _binary("bitwise_right_shift")
bitwise_xor = _binary("bitwise_xor")
ceil = _rounding("ceil")
conj: Unary = _unary("conj", "conj_physical")
copysign = _binary("copysign", compute=_of_floats)
cos = _inexact("cos")
cosh = _inexact("cosh")
divide = _binary("divide", "div", quotient)
equal = _binary("equal", "eq", compare)
exp = _inexact("exp")
expm1 = _inexact("expm1")
floor = _rounding("floor")
floor_divide = _binary("floor_divide", compute=floored)
greater = _binary("greater", "gt", compare)
greater_equal = _binary("greater_equal", "ge", compare)
hypot = _binary("hypot", compute=_of_floats)
isfinite = _unary("isfinite")
isinf = _unary("isinf")
isnan = _unary("isnan")
less = _binary("less", "lt", compare)
less_equal = _binary("less_equal", "le", compare)
log = _inexact("log")
log10 = _inexact("log10")
log1p = _inexact("log1p")
log2 = _inexact("log2")
logaddexp = _binary("logaddexp", compute=_of_floats)
logical_and = _binary("logical_and", compute=_of_arrays)
logical_not = _unary("logical_not")
logical_or = _binary("logical_or", compute=_of_arrays)
logical_xor = _binary("logical_xor", compute=_of_arrays)
maximum = _binary("maximum", compute=_of_arrays)
minimum = _binary("minimum", compute=_of_arrays)
multiply = _binary("multiply", "mul")
negative: Unary = _unary("negative", "neg")
nextafter = _binary("nextafter", compute=_of_floats)
not_equal = _binary("not_equal", "ne", compare)
pow = _binary("pow", compute=power)
reciprocal = _inexact("reciprocal")
remainder = _binary("remainder")
round = _rounding("round")
signbit = _inexact("signbit")
sin = _inexact("sin")
sinh = _inexact("sinh")
sqrt = _inexact("sqrt")
square = _unary("square")
subtract = _binary("subtract", "sub")
tan = _inexact("tan")
tanh = _inexact("tanh")
trunc = _rounding("trunc")


def clip(x: Array, /, min: Any = None, max: Any = None) -> Array:
    """`x` held within the bounds. It keeps its dtype, unless a bound is of a higher kind."""
    dtype = dtype_of(x)
    bounds = [bound for bound in (min, max) if bound is not None]
    if not dtypes.can_cast(wider := promotion.result_type(x, *bounds), dtype):
        x, dtype = promotion.cast(x, wider), wider
    # A bound beyond the dtype's range on its own side holds nothing back.
    if isinstance(min, int) and min < 0 and not promotion.fits(min, dtype):
        min = None
    if isinstance(max, int) and max > 0 and not promotion.fits(max, dtype):
        max = None
    if min is None and max is None:
        return ops.astype(x, dtype)
    if not all(isinstance(bound, NUMBERS) for bound in bounds):
        x = x if min is None else maximum(x, min)
        return promotion.cast(x if max is None else minimum(x, max), dtype)
    given = (None if b is None else promotion.scalar(b, dtype, x.device) for b in (min, max))
    return ops.clamp(x, *given)


def _part(x: Array, index: int) -> Array:
    if isinstance(x, _native.Array):
        return viewed("view_as_real", x)[..., index]
    return (ops.imag if index else ops.real)(x)  # which fuses, as a change of dtype does not


def real(x: Array, /) -> Array:
    """A view of the real part."""
    return _part(x, 0) if dtype_of(x).kind == "complex" else x


def imag(x: Array, /) -> Array:
    """A view of the imaginary part, or zeros for a real array."""
    return _part(x, 1) if dtype_of(x).kind == "complex" else ops.zeros_like(x)


def positive(x: Array, /) -> Array:
    """A copy."""
    return ops.astype(x, dtype_of(x))


def sign(x: Array, /) -> Array:
    """x / |x|, 0 at zero, and NaN for NaN."""
    return internal("sign_or_nan")(x) if dtype_of(x).kind == "float" else ops.sgn(x)
