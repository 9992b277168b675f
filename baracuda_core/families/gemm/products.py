"""matmul and linear."""

from math import prod
from typing import Any

from baracuda_core import geometry
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.errors import ArgumentTypeError, ArgumentValueError, require
from baracuda_core.families.gemm.cublaslt import gemm
from baracuda_core.formula.functions import Array
from baracuda_core.spec import Spec
from baracuda_core.value import Value


def require_same_dtype(input: Spec, **others: Spec | None) -> None:
    for name, other in others.items():
        if other and other.dtype is not input.dtype:
            raise ArgumentTypeError(f"'{name}' is {other.dtype}; convert it to {input.dtype}")


def infer_matmul(input: Spec, other: Spec) -> Spec:
    require_same_dtype(input, other=other)
    require(input.ndim and other.ndim, "'input' and 'other' each need at least one axis")
    if input.shape[-1] != other.shape[-min(other.ndim, 2)]:
        raise ArgumentValueError(
            f"'input' {input.shape} and 'other' {other.shape} differ along the summed axis"
        )
    batch = geometry.broadcast_shapes(input=input.shape[:-2], other=other.shape[:-2])
    return Spec((*batch, *input.shape[-2:-1], *other.shape[1:][-1:]), input.dtype)


def matmul_on_host(input: Array, other: Array) -> Any:
    return input @ other


def plan_matmul(p: Builder, sku: Any, input: Ref, other: Ref, output: Ref) -> None:
    a = input if input.ndim > 1 else input.unsqueeze(0)
    b = other if other.ndim > 1 else other.unsqueeze(1)
    if prod(b.shape[:-2]) == 1:  # one tall product is faster than a batch
        a, b = _rows(a).unsqueeze(0), b.reshape(1, *b.shape[-2:])
    else:
        batch = geometry.broadcast_shapes(a=a.shape[:-2], b=b.shape[:-2])
        a, b = (
            x.broadcast_to(batch + x.shape[-2:]).reshape(prod(batch), *x.shape[-2:]) for x in (a, b)
        )
    gemm(p, output.reshape(*a.shape[:2], b.shape[2]), a, b, None, sku.entry.math == "tf32")


def _rows(x: Any) -> Any:
    return x.reshape(prod(x.shape[:-1]), x.shape[-1])


def matmul_gradient(needs: set[str], grad: Value, input: Value, other: Value) -> dict[str, Value]:
    a, b = input, other
    if other.ndim == 1:
        b, grad = b.unsqueeze(1), grad.unsqueeze(-1)
    if input.ndim == 1:
        a, grad = a.unsqueeze(0), grad.unsqueeze(-2)
    found = {}
    if "input" in needs:
        found["input"] = (grad @ b.mH).sum_to(a.shape).reshape(*input.shape)
    if "other" in needs:
        product = _rows(a).mH @ _rows(grad) if b.ndim == 2 else a.mH @ grad
        found["other"] = product.sum_to(b.shape).reshape(*other.shape)
    return found


def infer_linear(input: Spec, weight: Spec, bias: Spec | None) -> Spec:
    require_same_dtype(input, weight=weight, bias=bias)
    if not input.ndim or weight.ndim not in (1, 2) or weight.shape[-1] != input.shape[-1]:
        raise ArgumentValueError(
            f"'weight' has shape {weight.shape}; for 'input' {input.shape} it must be "
            "(output features, input's last axis)"
        )
    shape = (*input.shape[:-1], *weight.shape[:-1])
    if bias and geometry.broadcast_shapes(output=shape, bias=bias.shape) != shape:
        raise ArgumentValueError(f"'bias' has shape {bias.shape}, which is larger than {shape}")
    return Spec(shape, input.dtype)


def linear_on_host(input: Array, weight: Array, bias: Array | None) -> Any:
    return input @ weight.T if bias is None else input @ weight.T + bias


def plan_linear(
    p: Builder, sku: Any, input: Ref, weight: Ref, bias: Ref | None, output: Ref
) -> None:
    a, b = _rows(input).unsqueeze(0), _rows(weight).mT.unsqueeze(0)
    shape = (1, a.shape[1], b.shape[2])
    if bias and (bias.shape != shape[2:] or weight.ndim == 1):
        bias = bias.broadcast_to(output.shape).reshape(*shape)
    gemm(p, output.reshape(*shape), a, b, bias, sku.entry.math == "tf32")


def linear_gradient(needs: set[str], grad: Value, input: Value, weight: Value) -> dict[str, Value]:
    x, w = _rows(input), _rows(weight)
    dy, found = grad.reshape(x.shape[0], w.shape[0]), {"bias": grad}
    if "input" in needs:
        found["input"] = (dy @ w.conj()).reshape(*input.shape)
    if "weight" in needs:
        found["weight"] = (dy.mT @ x.conj()).reshape(*weight.shape)
    return found
