"""grouped_mm and moe_gemm."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError, require
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Sku
from baracuda_core.families import checks
from baracuda_core.families.moe.experts import Experts, checked_shape, described
from baracuda_core.families.moe.groups import Groups, Routing
from baracuda_core.families.moe.permute import check_choices, order_choices
from baracuda_core.families.moe.product import grouped_product
from baracuda_core.families.quant.gguf import row_length


def infer(mat_a: Spec, mat_b: Spec, offs: Spec | None, out_dtype: DType | None) -> Spec:
    checks.rank(2, 3, mat_a=mat_a, mat_b=mat_b)
    checks.dtype(mat_a.dtype, mat_b=mat_b)
    checks.dtype(mat_a.dtype, dtypes.float32, out_dtype=out_dtype)
    checks.shape((..., mat_a.shape[-1], "N"), mat_b=mat_b)
    batches = [matrices.shape[0] for matrices in (mat_a, mat_b) if matrices.ndim == 3]
    require(
        (offs is None) == (len(batches) == 2), "'offs' is needed if, and only if, an operand is 2-D"
    )
    checks.dtype(dtypes.int32, offs=offs)
    checks.rank(1, offs=offs)
    counts = [*batches, offs.size] if offs else batches
    if counts[0] != counts[-1]:
        raise ArgumentValueError(
            f"'mat_a', 'mat_b' and 'offs' disagree on the groups: {counts[0]} against {counts[1]}"
        )
    shape = mat_a.shape[-2], mat_b.shape[-1]
    return Spec(shape if len(batches) == 1 else (counts[0], *shape), out_dtype or mat_a.dtype)


def plan(p: Builder, mat_a: Ref, mat_b: Ref, offs: Ref | None, output: Ref) -> None:
    if offs is None:
        p.ops.bmm(mat_a, mat_b, None if output.dtype is mat_a.dtype else output.dtype, out=output)
        return
    groups = Groups(offs if offs.is_contiguous else p.dense(offs))
    if mat_a.ndim == 2:
        grouped_product(p, output, mat_a, mat_b.mT, groups, Routing())
    else:  # the columns are divided, as the rows of the transpose
        transposed = p.empty(output.mT.shape, output.dtype)
        grouped_product(p, transposed, mat_b.mT, mat_a, groups, Routing())
        p.copy(output, transposed.mT)


def gradient(
    ops: Ops, needs: frozenset[str], grad: Value, mat_a: Value, mat_b: Value, offs: Value | None
) -> dict[str, Any]:
    grad, found = grad.to(mat_a.dtype), {}
    if "mat_a" in needs:
        found["mat_a"] = ops.grouped_mm(grad, mat_b.mT, offs=offs)
    if "mat_b" in needs and mat_b.ndim == 3 and mat_b.strides[1] == 1:  # in a weight's own layout
        found["mat_b"] = ops.grouped_mm(grad.mT, mat_a, offs=offs).mT
    elif "mat_b" in needs:
        found["mat_b"] = ops.grouped_mm(mat_a.mT, grad, offs=offs)
    return found


def infer_routed(
    x: Spec, experts: Any, ids: Spec, weights: Spec | None, format: str | None
) -> Spec:
    check_choices("ids", ids, weights)
    if isinstance(experts, list):
        require(format is None, "'experts' is a QuantTensor, which has its own 'format'")
    elif format is not None:
        row_length(experts, format, "experts")
    elif experts.dtype is dtypes.uint8:
        raise ArgumentTypeError("'experts' is uint8; name the 'format' of its blocks")
    else:
        checks.dtype(x.dtype, experts=experts)
    _, columns, depth = checked_shape("experts", described(experts, format))
    checks.shape((ids.shape[0], depth), (*ids.shape, depth), x=x)
    return Spec((*ids.shape, columns), x.dtype)


def plan_routed(
    p: Builder,
    sku: Sku,
    x: Ref,
    experts: Any,
    ids: Ref,
    weights: Ref | None,
    format: str | None,
    output: Ref,
) -> None:
    stack = Experts.of(p, sku, described(experts, format), x.dtype)
    offsets = p.empty((stack.shape[0] + 1,), dtypes.int32)
    choices = p.empty((ids.size,), dtypes.int32)
    tokens = p.empty_like(choices) if x.ndim == 2 else None
    blanks = p.empty(choices.shape, dtypes.float32)
    order_choices(p, ids, offsets, None, choices, tokens, blanks)
    factors = weights and p.dense(weights, dtypes.float32).view((ids.size,))
    groups = Groups(offsets.narrow(0, 1, stack.shape[0]), trusted=True)
    routing = Routing(tokens or choices, choices, factors, blanks)
    output = output.view((ids.size, output.shape[2]))
    stack.product(p, output, x if tokens else x.reshape(ids.size, x.shape[2]), groups, routing)
