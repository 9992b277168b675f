"""The ops on GPTQ weights."""

from collections.abc import Mapping
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import DType, int32, int64
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Sku
from baracuda_core.families import checks
from baracuda_core.families.quant.int4 import (
    Decode,
    Int4Matrix,
    check_groups,
    product_gradients,
    scales_gradient,
)
from baracuda_core.families.quant.matrix import FLOATS
from baracuda_core.families.quant.products import infer_product, multiply
from baracuda_core.ir.operands import Table


class GptqMatrix(Int4Matrix):
    format = "Gptq"
    downs = range(2, 9)  # at least a line of each row

    def __init__(self, p: Builder, arguments: Mapping[str, Any]) -> None:
        qweight, qzeros, scales = (arguments[key] for key in ("qweight", "qzeros", "scales"))
        g_idx, bias = arguments["g_idx"], 2 - arguments["version"]
        super().__init__(p, 8 * qweight.shape[0], qweight, qzeros, scales, g_idx, bias)
        self.fragment_ns = 220 if g_idx else 30

    def code(self, p: Builder, first: int, count: int) -> tuple[str, dict[str, Any]]:
        codes = self.codes.mT.narrow(0, first, count).reshape(count // 8, 8, self.k // 8)
        table = Table(codes, 2, p.bad_index("qweight"), int64)
        return "codes[k >> 3] >> 4 * (k & 7)", {"codes": table}


def checked_shape(arguments: Mapping[str, Any]) -> tuple[int, int]:
    qweight, g_idx, version = arguments["qweight"], arguments["g_idx"], arguments["version"]
    checks.one_of((1, 2), version=version)
    checks.axes("K / 8, N", qweight=qweight)
    n, k = qweight.shape[1], 8 * qweight.shape[0]
    check_groups(
        n, k, not g_idx, **{key: arguments[key] for key in ("qweight", "qzeros", "scales")}
    )
    checks.dtype(int32, g_idx=g_idx)
    checks.shape((k,), g_idx=g_idx)
    return n, k


def infer_dequantize(arguments: Mapping[str, Any], scales: Spec, dtype: DType | None) -> Spec:
    checks.dtype(*FLOATS, dtype=dtype)
    return Spec(checked_shape(arguments), dtype or scales.dtype)


def plan_dequantize(p: Builder, arguments: Mapping[str, Any], output: Ref) -> None:
    GptqMatrix(p, arguments).decode(p, output)


def infer_matmul(arguments: Mapping[str, Any], x: Spec) -> Spec:
    return infer_product(x, *checked_shape(arguments), "qweight")


def plan_matmul(p: Builder, sku: Sku, arguments: Mapping[str, Any], x: Ref, output: Ref) -> None:
    multiply(p, sku, x, [GptqMatrix(p, arguments)], [output])


def _decoder(ops: Ops, qweight: Value, qzeros: Value, g_idx: Value | None, version: int) -> Decode:
    return lambda scales, dtype: ops.gptq_dequantize(qweight, qzeros, scales, g_idx, version, dtype)


def dequantize_gradient(
    ops: Ops,
    grad: Value,
    qweight: Value,
    qzeros: Value,
    scales_spec: Spec,
    g_idx: Value | None,
    version: int,
) -> dict[str, Any]:
    decode = _decoder(ops, qweight, qzeros, g_idx, version)
    return {"scales": scales_gradient(ops, grad, decode, scales_spec, g_idx)}


def gradient(
    ops: Ops,
    needs: set[str],
    grad: Value,
    x: Value,
    qweight: Value,
    qzeros: Value,
    scales: Value,
    g_idx: Value | None,
    version: int,
) -> dict[str, Any]:
    decode = _decoder(ops, qweight, qzeros, g_idx, version)
    return product_gradients(ops, needs, grad, x, decode, scales, g_idx)
