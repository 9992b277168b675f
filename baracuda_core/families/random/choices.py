"""randperm and multinomial."""

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import ArgumentValueError, require
from baracuda_core.base.spec import Spec
from baracuda_core.families.random.discrete import check_holds
from baracuda_core.families.random.draws import RandomBits64
from baracuda_core.families.random.keys import check_key
from baracuda_core.families.shape.creation import sized
from baracuda_core.ir.operands import Alarm, RandomBits
from baracuda_core.ir.reducers import MAX, SUM
from baracuda_core.schedules.formulas import elementwise, reduce

# Each category arrives after an exponential time, at its weight's rate; the earliest are drawn.
# log1p keeps the resolution of short times, which are those that let a rare category win.
_EARLINESS = "log(weight) - log(-log1p(-open_interval(bits)))"


def infer_randperm(n: int, dtype: DType | None, generator: Spec) -> Spec:
    check_key(generator)
    check_holds(dtype or dtypes.int64, 0, n - 1, "'n'")
    return sized((n,), dtype or dtypes.int64, "n")


def plan_randperm(p: Builder, generator: Ref, output: Ref) -> None:
    """Sorts by 64 random bits. Two of a billion keys tie once in 37 calls, and keep their order."""
    keys = p.empty(output.shape, dtypes.int64)
    elementwise(p, "cast(bits)", keys, bits=RandomBits64(generator, output.shape))
    p.ops.argsort(keys, stable=True, out=output)


def infer_multinomial(input: Spec, num_samples: int, replacement: bool, generator: Spec) -> Spec:
    check_key(generator)
    require(input.ndim in (1, 2), "'input' must be a vector or a matrix")
    require(input.shape[-1] > 0, "'input' has no categories to draw")
    require(num_samples > 0, "'num_samples' must be positive")
    if not replacement and num_samples > input.shape[-1]:
        raise ArgumentValueError(
            f"'num_samples' is {num_samples}; without replacement, {input.shape[-1]} is the most"
        )
    return Spec((*input.shape[:-1], num_samples), dtypes.int64)


def plan_multinomial(
    p: Builder, input: Ref, replacement: bool, generator: Ref, output: Ref
) -> None:
    message = "'input' has a row with a negative or non-finite weight, or with none above 0"
    alarm = Alarm(p.fault(message, ArgumentValueError))
    if replacement and output.shape[-1] > 1:
        _plan_inversion(p, input, generator, alarm, output)
    else:
        _plan_race(p, input, generator, alarm, output)


def _plan_race(p: Builder, weights: Ref, key: Ref, alarm: Alarm, output: Ref) -> None:
    values = {"weight": weights, "bits": RandomBits(key, weights.shape)}
    best = p.empty(output.shape, weights.dtype.wide)
    if output.shape[-1] == 1:
        reduce(p, MAX, _EARLINESS, [weights.ndim - 1], [best, output], **values)
    else:
        earliness = p.empty(weights.shape, best.dtype)
        elementwise(p, _EARLINESS, earliness, **values)
        p.ops.topk(earliness, output.shape[-1], out=[best, output])
    first = best.narrow(-1, 0, 1)  # NaN counts as the largest, so any bad weight shows here
    elementwise(p, "x if isfinite(x) else cast(alarm[0])", first, x=first, alarm=alarm)


def _plan_inversion(p: Builder, weights: Ref, key: Ref, alarm: Alarm, output: Ref) -> None:
    """The weights are scaled to integers that add up to about 2^52. Their running sum is exact, so
    it never falls, and never rises at a weight of 0."""
    last, wide = weights.shape[-1] - 1, dtypes.float64
    total = p.empty((*weights.shape[:-1], 1), wide)
    reduce(p, SUM, "w if w >= 0 else cast(nan)", [weights.ndim - 1], total, compute=wide, w=weights)
    ends = p.empty(weights.shape, dtypes.int64)
    formula = f"w / total * {2.0**52} if 0 < total < inf else cast(alarm[0])"
    elementwise(p, formula, ends, wide, w=weights, total=total, alarm=alarm)
    ends = p.ops.cumsum(ends, -1)
    targets, bits = p.empty(output.shape, dtypes.int64), RandomBits64(key, output.shape)
    formula = "unit_interval64(bits) * end"
    elementwise(p, formula, targets, wide, bits=bits, end=ends.narrow(-1, last, 1))
    # Leaving out the last end keeps every result in range, whatever the weights.
    p.ops.searchsorted(ends.narrow(-1, 0, last), targets, right=True, out=output)
