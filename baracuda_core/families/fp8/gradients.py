"""The backward passes of the scaled casts. Rounding passes a gradient through, as `astype` does."""

from typing import Any

from baracuda_core.dtypes import DType, e4m3, float32
from baracuda_core.families.fp8.casts import LEAST_AMAX, largest, scale_by_row
from baracuda_core.value import Ops, Value


def quantized(
    ops: Ops, needs: set[str], grad: Value, input: Value, scale: Any, dtype: DType
) -> dict[str, Value]:
    """What saturates has no gradient."""
    partners, operands = {"input": "scale", "scale": "x"}, {"g": grad, "x": input, "scale": scale}
    inside = f"abs(x * scale) <= {largest(dtype)}"
    return {
        name: ops.map(f"g * {partners[name]} if {inside} else 0", float32, **operands)
        for name in sorted(needs)
    }


def transposed(
    ops: Ops,
    needs: set[str],
    grad: Value,
    grad_transposed: Value,
    input: Value,
    scale: Any,
    dtype: DType,
) -> dict[str, Value]:
    both = grad.to(float32) + grad_transposed.mT.to(float32)
    return quantized(ops, needs, both, input, scale, dtype)


def per_token(ops: Ops, input: Value) -> tuple[Any, Any]:
    """fp8_quantize_per_token, unfused."""
    x, limit = input.to(float32), largest(e4m3)
    amax = ops.amax(ops.pad(ops.abs(x), (0, 1), value=LEAST_AMAX), -1, True)
    return (x * (limit / amax)).to(e4m3), amax / limit


def widened(
    ops: Ops, needs: set[str], grad: Value, input: Value, scale_inv: Any
) -> dict[str, Value]:
    grad, scale, found = grad.to(grad.dtype.wide), scale_by_row(input, scale_inv), {}
    if "input" in needs:
        found["input"] = grad * scale
    if "scale_inv" in needs:
        terms = grad * input.to(grad.dtype)
        found["scale_inv"] = terms.sum_to(scale.shape).reshape(*scale_inv.shape)
    return found
