"""uniform, normal, exponential and gamma. A complex number is two draws, the real part first."""

import math
from collections.abc import Callable
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import ArgumentValueError, require
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.families import checks
from baracuda_core.families.random.draws import RandomBits64, RandomNormal, bits_for
from baracuda_core.families.random.keys import check_key
from baracuda_core.families.shape import likes
from baracuda_core.families.shape.creation import sized
from baracuda_core.ir.operands import Alarm
from baracuda_core.schedules.formulas import elementwise


def _parts(ref: Ref) -> Ref:
    if ref.dtype.kind != "complex":
        return ref
    return ref.view((*ref.shape, 2), (*(2 * s for s in ref.strides), 1), 0, ref.dtype.real)


def _max_exponent(dtype: DType) -> int:
    return {dtypes.float16: 15, dtypes.float64: 1023}.get(dtype.real, 127)


def infer_uniform(
    shape: Shape, low: float, high: float, dtype: DType | None, generator: Spec
) -> Spec:
    check_key(generator)
    dtype = dtype or dtypes.float32
    if not low <= high:
        raise ArgumentValueError(f"'low' is {low}, which must not exceed 'high', {high}")
    if dtype.inexact and max(-low, high, high - low) > (2 - dtype.eps) * 2.0 ** _max_exponent(
        dtype
    ):
        raise ArgumentValueError(f"'low', 'high' and their difference must be finite in {dtype}")
    return sized(shape, dtype, "shape")


def infer_standard(size: Shape, dtype: DType | None, generator: Spec) -> Spec:
    check_key(generator)
    return sized(size, dtype or dtypes.float32)


def infer_like(input: Spec, dtype: DType | None, memory_format: Any, generator: Spec) -> Spec:
    check_key(generator)
    return likes.infer(input, memory_format, dtype)


def _inside(low: float, high: float, dtype: DType) -> tuple[float, float]:
    """The least and the greatest number of `dtype` in [low, high), or `low` if there is none."""

    def rounded(x: float, direction: Callable[[float], int]) -> float:
        spacing = dtype.eps * 2.0 ** max(math.frexp(x)[1] - 1, 1 - _max_exponent(dtype))
        return direction(x / spacing) * spacing

    least, greatest = rounded(low, math.ceil), rounded(math.nextafter(high, -math.inf), math.floor)
    return (least, greatest) if least <= greatest else (low, low)


def plan_uniform(
    p: Builder, generator: Ref, output: Ref, low: float = 0.0, high: float = 1.0
) -> None:
    output = _parts(output)
    unit = "unit_interval64" if output.dtype is dtypes.float64 else "unit_interval"
    least, greatest = _inside(low, high, output.dtype)  # rounding must not leave the interval
    elementwise(
        p,
        f"fmin(fmax(low + span * {unit}(bits), least), greatest)",
        output,
        bits=bits_for(generator, output),
        low=low,
        span=high - low,
        least=least,
        greatest=greatest,
    )


def _parameterised(size: Shape | None, name: str, dtype: DType | None, **parameters: Any) -> Spec:
    """The result of a law with tensors or numbers for its parameters."""
    checks.real(**parameters)
    common = dtypes.result_type(parameters.values())
    dtype = dtype or (common if common.inexact else dtypes.float32)
    shape = geometry.broadcast_shapes(**{key: value.shape for key, value in parameters.items()})
    if size is not None and geometry.broadcast_shapes(parameters=shape, **{name: size}) != size:
        raise ArgumentValueError(f"'{name}' is {size}, to which {shape} does not broadcast")
    return sized(shape if size is None else size, dtype, name)


def infer_normal(
    mean: Any, std: Any, size: Shape | None, dtype: DType | None, generator: Spec
) -> Spec:
    check_key(generator)
    return _parameterised(size, "size", dtype, mean=mean, std=std)


def plan_normal(p: Builder, generator: Ref, output: Ref, mean: Any = 0.0, std: Any = 1.0) -> None:
    parts = _parts(output)
    if parts is not output:
        mean, std = (x.unsqueeze(-1) if isinstance(x, Ref) else x for x in (mean, std))
    compute = parts.dtype.wide
    elementwise(
        p,
        f"mean + (std if std >= 0 else alarm[0] + nan) * {1 if parts is output else 0.5**0.5} * z",
        parts,
        compute,
        mean=mean,
        std=std,
        z=RandomNormal(generator, parts.shape, compute),
        alarm=Alarm(p.fault("'std' must not be negative or NaN", ArgumentValueError)),
    )


def infer_exponential(shape: Shape, lambd: float, dtype: DType | None, generator: Spec) -> Spec:
    check_key(generator)
    require(lambd > 0, "'lambd' must be positive")
    return sized(shape, dtype or dtypes.float32, "shape")


def plan_exponential(p: Builder, lambd: float, generator: Ref, output: Ref) -> None:
    bits, formula = bits_for(generator, output), "log_unit_approx(open_interval(bits)) * scale"
    elementwise(p, formula, output, bits=bits, scale=-1 / lambd)


def infer_gamma(a: Any, shape: Shape | None, dtype: DType | None, generator: Spec) -> Spec:
    check_key(generator)
    return _parameterised(shape, "shape", dtype, a=a)


def plan_gamma(p: Builder, a: Any, generator: Ref, output: Ref) -> None:
    seed = RandomBits64(generator, output.shape)
    elementwise(p, "gamma_variate(a, seed)", output, output.dtype.wide, a=a, seed=seed)
