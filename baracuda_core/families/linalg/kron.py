"""kron: one broadcast product, with each axis of the result split in two."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value


def _pairs(input: Spec, other: Spec) -> list[tuple[int, int]]:
    rank = max(input.ndim, other.ndim)
    return list(zip(*((1,) * (rank - x.ndim) + x.shape for x in (input, other))))


def _split(input: Value, other: Value, product: Value) -> tuple[Any, Any, Any]:
    pairs = _pairs(input, other)
    return (
        input.reshape(*(size for a, _ in pairs for size in (a, 1))),
        other.reshape(*(size for _, b in pairs for size in (1, b))),
        product.reshape(*(size for pair in pairs for size in pair)),
    )


def infer(input: Spec, other: Spec) -> Spec:
    dtype = dtypes.promote_types(input.dtype, other.dtype)
    return Spec([a * b for a, b in _pairs(input, other)], dtype)


def plan(p: Builder, input: Ref, other: Ref, output: Ref) -> None:
    a, b, product = _split(input, other, output)
    p.ops.mul(a, b, out=product)


def gradient(ops: Ops, needs: set[str], grad: Value, input: Value, other: Value) -> dict[str, Any]:
    a, b, grad = _split(input, other, grad)
    found = {}
    for name, like, own, partner in (("input", input, a, b), ("other", other, b, a)):
        if name in needs:
            terms = grad * partner.conj().to(grad.dtype.wide)
            found[name] = terms.sum_to(own.shape).reshape(*like.shape)
    return found
