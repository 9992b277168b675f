"""bernoulli and randint."""

from typing import Any

import numpy as np

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.families.random.draws import RandomBits64, bits_for
from baracuda_core.families.random.keys import check_key
from baracuda_core.families.shape import likes
from baracuda_core.families.shape.creation import sized
from baracuda_core.ir.operands import Alarm, RandomBits
from baracuda_core.schedules.formulas import elementwise

_MAX_NARROW_SPAN = 2**12  # with 32 bits, no value is then favoured by more than 2^-20


def infer_bernoulli(input: Spec, generator: Spec) -> Spec:
    check_key(generator)
    return input.like()


def plan_bernoulli(p: Builder, input: Ref, generator: Ref, output: Ref) -> None:
    elementwise(
        p,
        "cast(open_interval(bits) < chance) if 0 <= chance <= 1 else alarm[0] + nan",
        output,
        chance=input,
        bits=bits_for(generator, input),
        alarm=Alarm(p.fault("'input' must hold probabilities, in [0, 1]", ArgumentValueError)),
    )


def check_holds(dtype: DType, least: int, greatest: int, name: str) -> None:
    """That `dtype` holds every integer between the two."""
    if dtype.inexact:
        low, high = -int(2 / dtype.eps), int(2 / dtype.eps)
    else:
        low, high = (
            (0, 1) if dtype == "bool" else (np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max)
        )
    if least < low or greatest > high:
        raise ArgumentValueError(
            f"{name} would need the integers from {least} to {greatest}; "
            f"{dtype} holds those from {low} to {high}"
        )


def _bounds_and_size(
    low: int | None, high: int | Shape | None, size: Shape | None
) -> tuple[int, int, Shape]:
    if isinstance(high, tuple) and size is None:
        high, size = None, high
    if high is None:
        low, high = 0, low
    if size is None or high is None or isinstance(high, tuple):
        raise ArgumentTypeError("'high' and 'size' are required: ([low,] high, size)")
    return low or 0, high, size


def infer_randint(
    low: int | None,
    high: int | Shape | None,
    size: Shape | None,
    dtype: DType | None,
    generator: Spec,
) -> Spec:
    check_key(generator)
    low, high, size = _bounds_and_size(low, high, size)
    if low >= high:
        raise ArgumentValueError(f"'low' is {low}, which must be less than 'high', {high}")
    check_holds(dtype or dtypes.int64, low, high - 1, "'low' and 'high'")
    return sized(size, dtype or dtypes.int64)


def infer_randint_like(
    input: Spec,
    low: int | None,
    high: int | None,
    dtype: DType | None,
    memory_format: Any,
    generator: Spec,
) -> Spec:
    if low is None and high is None:
        raise ArgumentTypeError("'high' is required: (input, [low,] high)")
    made = infer_randint(low, high, input.shape, dtype or input.dtype, generator)
    return likes.infer(input, memory_format, made.dtype)


def _wrapped(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


def plan_randint(
    p: Builder,
    low: int | None,
    high: int | Shape | None,
    generator: Ref,
    output: Ref,
) -> None:
    low, high, _ = _bounds_and_size(low, high if isinstance(high, int) else None, output.shape)
    bits = (RandomBits if high - low <= _MAX_NARROW_SPAN else RandomBits64)(generator, output.shape)
    first, largest = _wrapped(low), _wrapped(high - low - 1)
    elementwise(
        p,
        "first + up_to(bits, largest)",
        output,
        dtypes.int64,
        bits=bits,
        first=first,
        largest=largest,
    )
