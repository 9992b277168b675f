"""take and put, which see the input as one row-major vector."""

from collections.abc import Collection
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.errors import OutOfRangeError, require
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Sku
from baracuda_core.families import checks
from baracuda_core.families.indexing.combining import ASSIGN, SUM
from baracuda_core.families.indexing.constants import filled
from baracuda_core.families.indexing.gathering import gather
from baracuda_core.families.indexing.lookup import Lookup
from baracuda_core.families.indexing.scattering import scatter


def infer_take(input: Spec, index: Spec) -> Spec:
    checks.subscripts(index=index)
    if input.size == 0 and index.size != 0:
        raise OutOfRangeError("'input' is empty, so every index is out of range")
    return Spec(index.shape, input.dtype)


def plan_take(p: Builder, input: Ref, index: Ref, output: Ref) -> None:
    lookup = Lookup.of_slices(index, 0, 1, p.bad_index("index"), wraps=True)
    gather(p, output.view((index.size,)), input.reshape(input.size), lookup)


def take_gradient(ops: Ops, grad: Value, input_spec: Spec, index: Value) -> Any:
    return ops.put(filled(ops, input_spec, 0), index, grad, True)


def infer_put(input: Spec, index: Spec, source: Spec) -> Spec:
    infer_take(input, index)
    checks.dtype(input.dtype, source=source)
    require(source.size == index.size, "'source' needs as many elements as 'index'")
    return Spec(input.shape, input.dtype)


def plan_put(
    p: Builder, sku: Sku, input: Ref, index: Ref, source: Ref, accumulate: bool, output: Ref
) -> None:
    lookup = Lookup.of_slices(index, 0, 1, p.bad_index("index"), wraps=True)
    output, input, source = (ref.reshape(ref.size) for ref in (output, input, source))
    scatter(
        p, output, input, source, lookup, SUM if accumulate else ASSIGN, sku.entry.deterministic
    )


def put_gradient(
    ops: Ops, needs: Collection[str], grad: Value, index: Value, source_spec: Spec, accumulate: bool
) -> dict[str, Value]:
    found = {"input": grad}
    if "input" in needs and not accumulate:
        found["input"] = ops.put(grad, index, filled(ops, source_spec, 0))
    if "source" in needs:
        found["source"] = ops.take(grad, index).reshape(*source_spec.shape)
    return found
