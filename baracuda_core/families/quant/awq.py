"""The ops on AWQ weights."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import require
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Sku
from baracuda_core.families import checks
from baracuda_core.families.quant.int4 import (
    Int4Matrix,
    check_groups,
    product_gradients,
    scales_gradient,
)
from baracuda_core.families.quant.matrix import FLOATS
from baracuda_core.families.quant.products import infer_product, multiply
from baracuda_core.ir.operands import Exact

_PARTS = "qweight", "qzeros", "scales"


class AwqMatrix(Int4Matrix):
    format, nibble = "Awq", "c // 2 + c % 2 * 4"
    downs = 4, 8  # at least a sector of each row

    def __init__(self, p: Builder, parts: Sequence[Ref]) -> None:
        qweight, qzeros, scales = parts
        super().__init__(p, qweight.shape[0], qweight, qzeros, scales)

    @property
    def traits(self) -> str | None:
        return None if self.n % 32 else super().traits

    @property
    def suits_bulk(self) -> bool:
        return False

    def code(self, p: Builder, first: int, count: int) -> tuple[str, dict[str, Any]]:
        codes = self.codes.mT.narrow(0, first // 8, count // 8).unsqueeze(1)
        return "codes >> 4 * nibble", {"codes": Exact(codes)}


def _shape(parts: Sequence[Spec], owner: str = "") -> tuple[int, int]:
    require(len(parts) == 3, f"'{owner}' must be [qweight, qzeros, scales]")
    names = [f"{owner}[{i}]" for i in range(3)] if owner else _PARTS
    checks.axes("K, N / 8", **{names[0]: parts[0]})
    k, words = parts[0].shape
    check_groups(8 * words, k, True, **dict(zip(names, parts)))
    return 8 * words, k


def infer_dequantize(qweight: Spec, qzeros: Spec, scales: Spec, dtype: DType | None) -> Spec:
    checks.dtype(*FLOATS, dtype=dtype)
    return Spec(_shape((qweight, qzeros, scales)), dtype or scales.dtype)


def plan_dequantize(p: Builder, qweight: Ref, qzeros: Ref, scales: Ref, output: Ref) -> None:
    AwqMatrix(p, (qweight, qzeros, scales)).decode(p, output)


def infer_matmul(x: Spec, qweight: Spec, qzeros: Spec, scales: Spec) -> Spec:
    return infer_product(x, *_shape((qweight, qzeros, scales)), "qweight")


def plan_matmul(
    p: Builder, sku: Sku, x: Ref, qweight: Ref, qzeros: Ref, scales: Ref, output: Ref
) -> None:
    multiply(p, sku, x, [AwqMatrix(p, (qweight, qzeros, scales))], [output])


def dequantize_gradient(
    ops: Ops, grad: Value, qweight: Value, qzeros: Value, scales_spec: Spec
) -> dict[str, Any]:
    decode = partial(ops.awq_dequantize, qweight, qzeros)
    return {"scales": scales_gradient(ops, grad, decode, scales_spec)}


def gradient(
    ops: Ops, needs: set[str], grad: Value, x: Value, qweight: Value, qzeros: Value, scales: Value
) -> dict[str, Any]:
    decode = partial(ops.awq_dequantize, qweight, qzeros)
    return product_gradients(ops, needs, grad, x, decode, scales)


def _infer_each(x: Spec, **matrices: Sequence[Spec]) -> tuple[Spec, ...]:
    return tuple(infer_product(x, *_shape(parts, name), name) for name, parts in matrices.items())


def infer_swiglu(x: Spec, gate: list[Spec], up: list[Spec]) -> Spec:
    first, second = _infer_each(x, gate=gate, up=up)
    require(first.shape == second.shape, "'gate' and 'up' differ in shape")
    return first


def plan_swiglu(p: Builder, sku: Sku, x: Ref, gate: list[Ref], up: list[Ref], output: Ref) -> None:
    multiply(p, sku, x, [AwqMatrix(p, parts) for parts in (gate, up)], [output])


def swiglu(ops: Ops, x: Value, gate: list[Value], up: list[Value]) -> Any:
    return ops.silu_mul(ops.awq_matmul(x, *gate), ops.awq_matmul(x, *up))


def infer_qkv(x: Spec, q: list[Spec], k: list[Spec], v: list[Spec]) -> tuple[Spec, ...]:
    return _infer_each(x, q=q, k=k, v=v)


def plan_qkv(
    p: Builder, sku: Sku, x: Ref, q: list[Ref], k: list[Ref], v: list[Ref], outputs: list[Ref]
) -> None:
    multiply(p, sku, x, [AwqMatrix(p, parts) for parts in (q, k, v)], outputs)


def qkv(ops: Ops, x: Value, q: list[Value], k: list[Value], v: list[Value]) -> tuple[Any, ...]:
    return tuple(ops.awq_matmul(x, *parts) for parts in (q, k, v))
