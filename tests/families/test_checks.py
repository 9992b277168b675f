"""The argument checks that all families share."""

import math

import pytest

from baracuda_core.base.dtypes import float32, int8, uint8
from baracuda_core.base.spec import Spec
from baracuda_core.families import checks

X = Spec((2, 3))
SHAPE, DTYPE = "'x' has shape (2, 3); it must ", "'x' is float32; it must be "


@pytest.mark.parametrize(
    ("check", "allowed", "good", "bad", "message"),
    [
        (checks.rank, (1,), Spec((4,)), X, SHAPE + "have 1 axis"),
        (checks.rank, (3, 4), Spec((1, 1, 1, 1)), X, SHAPE + "have 3 or 4 axes"),
        (checks.min_rank, (3,), Spec((1, 1, 1)), X, SHAPE + "have at least 3 axes"),
        (checks.shape, ((2,),), Spec((2,)), X, SHAPE + "be (2,)"),
        (checks.shape, ((), ("N", 4)), Spec((7, 4)), X, SHAPE + "be () or (N, 4)"),
        (checks.shape, ((..., 2),), Spec((5, 5, 2)), X, SHAPE + "be (..., 2)"),
        (checks.shape, ((..., "N", 2, 3),), Spec((1, 2, 3)), X, SHAPE + "be (..., N, 2, 3)"),
        (checks.axes, ("a", "a, b, c"), Spec((4,)), X, SHAPE + "be (a) or (a, b, c)"),
        (checks.broadcasts, ((3,),), Spec((1,)), X, SHAPE + "broadcast to (3,)"),
        (checks.broadcasts, ((1, 3),), Spec((3,)), X, SHAPE + "broadcast to (1, 3)"),
        (
            checks.last_axis_multiple,
            (2,),
            Spec((3, 4)),
            X,
            SHAPE + "have a last axis that is a multiple of 2",
        ),
        (checks.one_of, (("a", None),), None, "b", "'x' is 'b'; it must be 'a' or None"),
        (checks.positive, (), None, 0, "'x' is 0; it must be positive"),
        (checks.positive, (), 0.5, math.nan, "'x' is nan; it must be positive"),
        (checks.at_least, (0,), 0, math.nan, "'x' is nan; it must be at least 0"),
        (checks.within, (0, 1), 1, 1.5, "'x' is 1.5; it must lie in [0, 1]"),
        (checks.divides, (6, "rows"), 3, 0, "'x' is 0; it must divide the 6 rows"),
        (checks.divides, (6, "rows"), 6, 4, "'x' is 4; it must divide the 6 rows"),
        (checks.dynamic_size, (), 0, -1, "'x' is -1; it must be at least 0"),
    ],
)
def test_bad_value(check, allowed, good, bad, message):
    check(*allowed, x=good)
    with pytest.raises(ValueError) as caught:
        check(*allowed, x=bad)
    assert str(caught.value) == message


@pytest.mark.parametrize(
    ("check", "allowed", "good", "bad", "message"),
    [
        (checks.dtype, (int8, uint8), Spec((), uint8), X, DTYPE + "int8 or uint8"),
        (checks.dtype, (int8, int8), int8, float32, DTYPE + "int8"),
        (checks.indices, (), Spec((), "int64"), X, DTYPE + "int32 or int64"),
        (checks.kind, ("bool", "int"), Spec((), int8), X, DTYPE + "bool or a signed integer"),
        (checks.real, (), X, Spec((), "complex64"), "'x' is complex; it must be real"),
    ],
)
def test_bad_dtype(check, allowed, good, bad, message):
    check(*allowed, x=good, absent=None)
    with pytest.raises(TypeError) as caught:
        check(*allowed, x=bad)
    assert str(caught.value) == message


def test_one_entry_stands_for_all_axes():
    assert checks.per_axis(2, 1, a=3, b=(4,), c=(5, None)) == [(3, 3), (4, 4), (5, None)]
    with pytest.raises(ValueError, match=r"'x' is \(1, 1, 1\); .* one for each of 2 axes"):
        checks.per_axis(2, None, x=(1, 1, 1))
    with pytest.raises(ValueError, match=r"'x' is \(1, 0\); it must be at least 1 on each axis"):
        checks.per_axis(2, 1, x=(1, 0))
