"""GPTQ weights in the order in which tensor cores take them, after Frantar et al.'s Marlin.

Output 16a + 8h + g and input 64b + 16t + 8w + i are nibble i // 2 + 4 * (i % 2) of the word
packed[a, b, 16g + 4t + 2h + w].
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import DType, int32, int64
from baracuda_core.base.errors import ArgumentValueError
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Sku
from baracuda_core.families import checks
from baracuda_core.families.indexing.constants import filled
from baracuda_core.families.quant import gptq
from baracuda_core.families.quant.int4 import (
    RUN,
    Int4Matrix,
    check_groups,
    product_gradients,
    scales_gradient,
)
from baracuda_core.families.quant.products import infer_product, multiply
from baracuda_core.ir.operands import Alarm, Exact, Position, Table
from baracuda_core.schedules.formulas import elementwise

_DEPTH, _WORDS = 64, 128  # of a fragment


class MarlinMatrix(Int4Matrix):
    format, fragment_ns = "Marlin", 26

    def code(self, p: Builder, first: int, count: int) -> tuple[str, dict[str, Any]]:
        fragment = "(word + start) // 2 * pitch + k // 64 * 128"
        within = "16 * c + k // 16 % 4 * 4 + (word + start) % 2 * 2 + k // 8 % 2"
        formula = f"codes[{fragment} + {within}] >> 4 * (k % 8 // 2 + k % 2 * 4)"
        codes = Table(self.codes.view((self.codes.size,)), 0, p.bad_index("packed"), int64)
        return formula, {"codes": codes, "start": Exact(first // 8), "pitch": Exact(2 * self.k)}


def _check_sizes(k: int, scales: Spec) -> None:
    if k % _DEPTH or (k and k % (RUN * scales.shape[0])):
        raise ArgumentValueError(
            f"K is {k}; it must be a multiple of {_DEPTH}, and the groups of 'scales' equal "
            f"multiples of {RUN}. gptq_matmul takes any"
        )


def infer_repack(
    arguments: Mapping[str, Any], qzeros: Spec, scales: Spec, g_idx: Spec | None
) -> tuple[Spec, Spec, Spec, Spec | None]:
    n, k = gptq.checked_shape(arguments)
    _check_sizes(k, scales)
    packed = Spec((ceil_div(n, 16), k // _DEPTH, _WORDS), int32)
    return (
        packed,
        Spec(qzeros.shape, int32),
        Spec(scales.shape, scales.dtype),
        g_idx and Spec((k,), int32),
    )


def _sort_by_group(p: Builder, g_idx: Ref, groups: int, order: Ref) -> Ref:
    """Returns the inputs by group. `order` gets them too, but for an index that is out of range
    wherever the groups are uneven, so that a product with it is NaN."""
    ascending, indices = p.ops.sort(g_idx, stable=True)
    message = "'g_idx' must give each group of 'scales' the same number of inputs"
    elementwise(
        p,
        "count + alarm[0] if group != i // size else index",
        order,
        int64,
        alarm=Alarm(p.fault(message, ArgumentValueError)),
        group=ascending,
        index=indices,
        i=Position(order.shape),
        count=order.size,
        size=order.size // (groups or 1),
    )
    sorted_inputs: Ref = indices
    return sorted_inputs


def plan_repack(
    p: Builder,
    qweight: Ref,
    qzeros: Ref,
    scales: Ref,
    g_idx: Ref | None,
    version: int,
    outputs: list[Ref],
) -> None:
    packed, zeros, kept_scales, order = outputs
    p.copy(kept_scales, scales)
    # Adds 1 to each nibble, with no carry between them.
    plus_one = "((z & 0x77777777) + 0x11111111) ^ (z & ~0x77777777)"
    elementwise(p, plus_one if version == 1 else "z", zeros, int64, z=qzeros)
    fault, shape = p.bad_index("qweight"), packed.shape
    inputs = g_idx and _sort_by_group(p, g_idx, scales.shape[0], order)
    steps = [
        "n = 16 * a + at // 2 % 2 * 8 + at // 16; first = 64 * b + at // 4 % 4 * 16 + at % 2 * 8",
        *(f"k{i} = {f'order[first + {i}]' if g_idx else f'first + {i}'}" for i in range(8)),
    ]
    word = " | ".join(
        f"(codes[(k{i} >> 3) * width + n] >> 4 * (k{i} & 7) & 15) << {i // 2 * 4 + i % 2 * 16}"
        for i in range(8)
    )
    elementwise(
        p,
        f"{'; '.join(steps)}; {word} if n < width else 0",
        packed,
        int64,
        codes=Table(qweight.reshape(qweight.size), 0, fault, int64),
        order=inputs and Table(inputs, 0, fault, int64),
        width=qweight.shape[1],
        a=Position(shape, 0),
        b=Position(shape, 1),
        at=Position(shape, 2),
    )


def repack_gradient(grad_kept_scales: Value) -> dict[str, Value]:
    return {"scales": grad_kept_scales}


def _shape(packed: Spec, zeros: Spec, scales: Spec) -> tuple[int, int]:
    checks.axes("groups, N", scales=scales)
    n = scales.shape[1]
    checks.shape((ceil_div(n, 16), f"K / {_DEPTH}", _WORDS), packed=packed)
    k = _DEPTH * packed.shape[1]
    check_groups(n, k, True, packed=packed, zeros=zeros, scales=scales)
    _check_sizes(k, scales)
    return n, k


def infer_dequantize(packed: Spec, zeros: Spec, scales: Spec, dtype: DType) -> Spec:
    return Spec(_shape(packed, zeros, scales), dtype)


def plan_dequantize(p: Builder, packed: Ref, zeros: Ref, scales: Ref, output: Ref) -> None:
    MarlinMatrix(p, output.shape[1], packed, zeros, scales).decode(p, output)


def dequantize_gradient(
    ops: Ops, grad: Value, packed: Value, zeros: Value, scales_spec: Spec
) -> dict[str, Any]:
    decode = partial(ops.marlin_dequantize, packed, zeros)
    return {"scales": scales_gradient(ops, grad, decode, scales_spec)}


def infer_matmul(x: Spec, packed: Spec, zeros: Spec, scales: Spec, order: Spec | None) -> Spec:
    n, k = _shape(packed, zeros, scales)
    checks.dtype(int32, order=order)
    checks.shape((k,), order=order)
    return infer_product(x, n, k, "packed")


def plan_matmul(
    p: Builder,
    sku: Sku,
    x: Ref,
    packed: Ref,
    zeros: Ref,
    scales: Ref,
    order: Ref | None,
    output: Ref,
) -> None:
    x = p.ops.index_select(x, -1, order) if order else x
    multiply(p, sku, x, [MarlinMatrix(p, x.shape[-1], packed, zeros, scales)], [output])


def gradient(
    ops: Ops,
    needs: set[str],
    grad: Value,
    x: Value,
    packed: Value,
    zeros: Value,
    scales: Value,
    order: Value | None,
) -> dict[str, Any]:
    decode = partial(ops.marlin_dequantize, packed, zeros)
    ordered = ops.index_select(x, -1, order) if order and "scales" in needs else x
    found = product_gradients(ops, needs, grad, ordered, decode, scales)
    if order and "x" in needs:
        found["x"] = ops.index_add(filled(ops, x, 0), -1, order, found["x"])
    return found
