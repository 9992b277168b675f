"""sort, argsort, msort, topk and approx_max_k."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.indexing.combining import ASSIGN
from baracuda_core.families.indexing.lookup import Lookup
from baracuda_core.families.indexing.scattering import scatter
from baracuda_core.families.sort.ranks import take_ranks


def length_along(input: Spec, dim: int) -> int:
    return (input.shape or (1,))[geometry.axis(dim, input.ndim)]


def infer(input: Spec, arguments: dict[str, Any]) -> tuple[Spec, Spec]:
    dim = geometry.axis(arguments.get("dim", 0), input.ndim)
    length = length_along(input, dim)
    k = arguments.get("k", length)
    checks.within(0, length, k=k)
    shape = geometry.replaced(input.shape, dim, k) if input.ndim else ()
    return Spec(shape, input.dtype), Spec(shape, dtypes.int64)


def infer_indices(input: Spec, arguments: dict[str, Any]) -> Spec:
    return infer(input, arguments)[1]


def plan(p: Builder, input: Ref, arguments: dict[str, Any], outputs: list[Ref | None]) -> None:
    values, indices = (None, *outputs)[-2:]
    descending = arguments.get("descending") or arguments.get("largest", False)
    take_ranks(p, input, arguments.get("dim", 0), values, indices, descending=descending)


def gradient(ops: Ops, grad: Value, indices: Value, input_spec: Spec, dim: int) -> Any:
    return ops.unsort(grad, indices, input_spec.shape, dim)


def gradient_of_msort(ops: Ops, grad: Value, indices: Value, input_spec: Spec) -> Any:
    return gradient(ops, grad, indices, input_spec, 0)


def approximate_first(
    ops: Ops, operand: Value, k: int, reduction_dimension: int, recall_target: float
) -> tuple[Value, Value]:
    checks.min_rank(1, operand=operand)
    checks.positive(k=k, recall_target=recall_target)
    checks.within(0, 1, recall_target=recall_target)
    if length_along(operand, reduction_dimension) > 2**31:
        raise checks.bad_shape("operand", operand, "have lines whose positions fit int32")
    values, indices = ops.topk(operand, k, reduction_dimension)
    return values, indices.to(dtypes.int32)


def gradient_of_approximate(
    ops: Ops, grad: Value, indices: Value, operand_spec: Spec, reduction_dimension: int
) -> Any:
    return gradient(ops, grad, indices, operand_spec, reduction_dimension)


def infer_unsorted(input: Spec, shape: Shape) -> Spec:
    return Spec(shape, input.dtype)


def plan_unsorted(p: Builder, input: Ref, indices: Ref, dim: int, output: Ref) -> None:
    input, indices, output = (ref.reshape(*ref.shape or (1,)) for ref in (input, indices, output))
    lookup = Lookup(indices, geometry.axis(dim, input.ndim), None)
    # No index repeats, so order cannot matter, and a whole permutation leaves nothing to clear.
    initial = output if input.shape == output.shape else 0
    scatter(p, output, initial, input, lookup, ASSIGN, deterministic=False)
