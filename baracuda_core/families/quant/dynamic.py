"""Quantising with scales that come from the data: dynamic_quantize, and 4-bit keys and values."""

from math import prod
from typing import Any, NamedTuple

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base.dtypes import GROUPS, DType, float32, int32, uint8, uint32
from baracuda_core.base.errors import ArgumentValueError, require
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.indexing.constants import filled
from baracuda_core.families.quant.codes import Codes
from baracuda_core.families.quant.grouping import Grouping, grouping
from baracuda_core.ir.operands import Exact, Position
from baracuda_core.ir.reducers import AMAX, AMIN
from baracuda_core.schedules.formulas import elementwise, functions, reduce
from baracuda_core.schedules.rows import as_rows, matrix, row_layout

_LEAST_SCALE = 2.0**-126  # the least normal float32, so that zeros have a finite reciprocal
_KV_GROUPS = (32, 64, 128)
_LONGEST_ROW = 2**17  # that stays in registers. The reduce kernels spread longer ones better.


class _Rule(NamedTuple):
    choose: str  # (least, greatest) -> scale, zero
    encode: str  # (x, scale, zero) -> code
    symmetric: bool = False  # only the larger magnitude of `least` and `greatest` counts


def _scale(steps: int) -> str:
    """Halving keeps the span of two large numbers finite."""
    return f"scale = maximum((0.5 * greatest - 0.5 * least) / {steps / 2}, {_LEAST_SCALE})"


def _affine_rule(codes: Codes, symmetric: bool, on_host: bool) -> _Rule:
    encode = f"inverse = 1 / scale; {codes.rounded(on_host)}; {codes.stored}"
    if symmetric:
        middle = (codes.low + codes.high + 1) // 2
        scale = f"maximum(maximum(-least, greatest) / {codes.high - middle}.0, {_LEAST_SCALE})"
        return _Rule(f"{scale}, {middle}", encode, True)
    choose = (
        "least = minimum(least, 0.0); greatest = maximum(greatest, 0.0);"
        f"{_scale(codes.high - codes.low)}; q = {codes.low} - rint(least / scale);"
        f"scale, {codes.stored}"
    )
    return _Rule(choose, encode)


_KV_RULE = _Rule(
    f"{_scale(15)}; scale, least",
    f"inverse = 1 / scale; q = rint((x - zero) * inverse); int32({Codes(0, 15).clipped})",
)


def _plan_rows(
    p: Builder, rule: _Rule, rows: Ref, codes: Ref, scales: Ref, zeros: Ref, bits: int
) -> None:
    """One pass, for `rows` from `as_rows` and dense results."""
    members = {"choose": ("least greatest", rule.choose), "encode": ("x scale zero", rule.encode)}
    prelude = functions(float32, "Rule", **members)
    layout, count = row_layout(p, rows), rows.shape[0]
    types = ", ".join(ref.dtype.ctype for ref in (rows, codes, zeros))
    layout.launch(
        p,
        Kernel(
            "quant/rows.cu", f"quantize_by_rule<Rule, {layout.ctype}, {types}, {bits}>", prelude
        ),
        count,
        *rows.shape,
        *(matrix(rows), matrix(codes.view((count, codes.size // count)))),
        *(scales, zeros),
    )


def _plan_passes(
    p: Builder, rule: _Rule, groups: Grouping, input: Ref, codes: Ref, scales: Ref, zeros: Ref
) -> None:
    x, parameters = input.reshape(*groups.data), [r.view(groups.shared) for r in (scales, zeros)]
    if not x.size:
        elementwise(p, rule.choose, parameters, float32, least=0.0, greatest=0.0)
        return
    least, greatest = (p.empty(groups.shared, float32) for _ in range(2))
    reduce(p, AMAX, "abs(x)" if rule.symmetric else "x", groups.axes, greatest, None, float32, x=x)
    if not rule.symmetric:
        reduce(p, AMIN, "x", groups.axes, least, None, float32, x=x)
    lowest = 0.0 if rule.symmetric else least
    elementwise(p, rule.choose, parameters, float32, least=lowest, greatest=greatest)
    scale, zero = parameters
    elementwise(p, rule.encode, codes.view(groups.data), float32, x=x, scale=scale, zero=zero)


def infer(
    input: Spec,
    per: str,
    symmetric: bool,
    axis: int,
    group_size: int,
    quant_min: int | None,
    quant_max: int | None,
    dtype: DType,
) -> tuple[Spec, Spec, Spec]:
    stored = grouping(input.shape, per, axis, group_size).stored
    codes, fewest = Codes.of(dtype, quant_min, quant_max, per), 3 if symmetric else 2
    require(codes.high - codes.low + 1 >= fewest, f"the range must hold {fewest} codes or more")
    return Spec(input.shape, dtype), Spec(stored, float32), Spec(stored, int32)


def plan(
    p: Builder,
    input: Ref,
    per: str,
    symmetric: bool,
    axis: int,
    group_size: int,
    quant_min: int | None,
    quant_max: int | None,
    codes: Ref,
    scales: Ref,
    zero_points: Ref,
) -> None:
    groups = grouping(input.shape, per, axis, group_size)
    rule = _affine_rule(Codes.of(codes.dtype, quant_min, quant_max, per), symmetric, p.on_host)
    length = prod(groups.data[d] for d in groups.axes)
    if not p.on_host and input.size and groups.is_rows and length <= _LONGEST_ROW:
        rows = as_rows(p, input.reshape(scales.size, length))
        _plan_rows(p, rule, rows, codes, scales, zero_points, 8 * codes.dtype.itemsize)
    else:
        _plan_passes(p, rule, groups, input, codes, scales, zero_points)


def infer_kv(input: Spec, group_size: int) -> tuple[Spec, Spec, Spec]:
    require(group_size in _KV_GROUPS, f"'group_size' is {group_size}; use 32, 64 or 128")
    if not input.ndim or input.shape[-1] % group_size:
        raise ArgumentValueError(
            f"'input' has shape {input.shape}; its last axis must hold whole groups of {group_size}"
        )
    *tokens, length = input.shape
    stored = (*tokens, length // group_size)
    return Spec((*tokens, length // 2), uint8), Spec(stored, float32), Spec(stored, float32)


def plan_kv(p: Builder, input: Ref, group_size: int, codes: Ref, scales: Ref, offsets: Ref) -> None:
    if not p.on_host:
        rows = as_rows(p, input.reshape(scales.size, group_size))
        _plan_rows(p, _KV_RULE, rows, codes, scales, offsets, 4)
        return
    pairs, groups = p.empty((*codes.shape, 2), uint8), grouping(input.shape, "group", 0, group_size)
    _plan_passes(p, _KV_RULE, groups, input, pairs, scales, offsets)
    elementwise(p, "even | odd << 4", codes, even=pairs.select(-1, 0), odd=pairs.select(-1, 1))


def infer_kv_values(codes: Spec, scales: Spec, offsets: Spec, dtype: DType) -> Spec:
    checks.dtype(*GROUPS["floats"], scales=scales, offsets=offsets, dtype=dtype)
    require(codes.ndim, "'codes' is 0-d; its last axis must hold the pairs")
    *tokens, pairs = codes.shape
    shapes = [(*tokens, 2 * pairs // size) for size in _KV_GROUPS if 2 * pairs % size == 0]
    if scales.shape not in shapes or offsets.shape != scales.shape:
        raise ArgumentValueError(
            f"'scales' {scales.shape} and 'offsets' {offsets.shape} must each have an element for"
            f" every 16, 32 or 64 bytes along the last axis of 'codes' {codes.shape}"
        )
    return Spec((*tokens, 2 * pairs), dtype)


def plan_kv_values(p: Builder, codes: Ref, scales: Ref, offsets: Ref, output: Ref) -> None:
    """A thread takes a word of eight codes."""
    words = (*scales.shape, output.size // scales.size // 8)
    strides = codes.strides[:-1]
    if codes.strides[-1] != 1 or any(n % 4 for n in (codes.align, *strides)):
        codes = p.dense(codes)
        strides = codes.strides[:-1]
    elementwise(
        p,
        "cast(word >> 4 * uint32(place) & 15) * scale + offset",
        output.view((*words, 8)),
        output.dtype.wide,
        word=Exact(
            codes.view((*words, 1), (*(n // 4 for n in strides), words[-1], 1, 1), 0, uint32)
        ),
        place=Position((8,)),
        scale=scales.reshape(*scales.shape, 1, 1),
        offset=offsets.reshape(*scales.shape, 1, 1),
    )


def kv_values_gradient(
    ops: Ops, needs: set[str], grad: Value, codes: Value, scales_spec: Spec
) -> dict[str, Any]:
    def by_group(terms: Value) -> Any:
        size = terms.shape[-1] // (scales_spec.shape[-1] or 1)
        return ops.sum(terms.reshape(*scales_spec.shape, size), -1)

    grad = grad.to(grad.dtype.wide)
    found = {"offsets": by_group(grad)} if "offsets" in needs else {}
    if "scales" in needs:
        one, zero = (filled(ops, scales_spec, value) for value in (1, 0))
        found["scales"] = by_group(grad * ops.dequantize_kv_int4(codes, one, zero))
    return found
