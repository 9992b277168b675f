"""interp: a search for each point's segment, then one pass that reads the segment's two ends."""

from typing import Any

from baracuda_core.base import dtypes
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.signature import constant
from baracuda_core.families import checks

Beyond = float | str | Value | None
# A segment too short to divide by is a step.
_LINE = """
width = end - start
share = real(x - start) / real(width)
line = a if abs(width) <= real(shortest) else a + share * (b - a)
within = line if right is None or not real(x) > real(last) else right
within if left is None or not real(x) < real(first) else left"""


def _ends(x: Value) -> tuple[Value, Value]:
    return x.narrow(0, 0, 1), x.narrow(0, x.shape[0] - 1, 1)


def _unrolled(ops: Ops, xp: Value, fp: Value, period: Value) -> tuple[Value, Value]:
    """One period in order, between the nearest points of the periods on either side."""
    xp, fp = ops.sort_key_val(ops.remainder(xp, period), fp)
    (first, last), (first_value, last_value) = _ends(xp), _ends(fp)
    return ops.cat([last - period, xp, first + period]), ops.cat([last_value, fp, first_value])


def interp(ops: Ops, x: Any, xp: Value, fp: Value, left: Beyond, right: Beyond, period: Any) -> Any:
    checks.rank(1, xp=xp)
    checks.shape(xp.shape, fp=fp)
    if xp.shape[0] == 0:
        raise checks.bad_shape("xp", xp, "hold at least one point")
    given = x if isinstance(x, Value) else constant(x)
    checks.real(x=given)
    place = dtypes.result_type((given, xp)).inexact_of_size
    dtype = dtypes.promote_types(place, fp.dtype.inexact_of_size)

    def tensor(value: Any) -> Any:
        if isinstance(value, Value):
            return value.to(place.wide)
        return ops.full((), value, dtype=place.wide, device=xp.device)

    x, xp, fp = tensor(x), xp.to(place.wide), fp.to(dtype.wide)
    beyond: dict[str, Any] = {"left": left, "right": right}
    for (name, value), end in zip([*beyond.items()], _ends(fp)):
        if isinstance(value, str):
            checks.one_of(["extrapolate"], **{name: value})
        if period is not None or isinstance(value, str):
            beyond[name] = None
        elif value is None:
            beyond[name] = end.reshape()
    if period is not None:
        period = ops.abs(tensor(period))
        x, (xp, fp) = ops.remainder(x, period), _unrolled(ops, xp, fp, period)

    n = xp.shape[0]
    after = ops.searchsorted(xp, x, right=True, out_int32=True).reshape(x.size)
    high = ops.clamp(after, 1, n - 1)
    low = ops.clamp(high - 1, 0)
    start, end, a, b = (
        ops.gather(table, 0, at).reshape(*x.shape) for table in (xp, fp) for at in (low, high)
    )
    first, last = (point.reshape() for point in _ends(xp))
    segment = {"start": start, "end": end, "a": a, "b": b, "shortest": place.eps**2}
    dtype = dtypes.result_type(
        [Spec((1,), dtype), *(v for v in (left, right) if isinstance(v, Value))]
    )
    return ops.map(_LINE, dtype, x=x, first=first, last=last, **segment, **beyond)
