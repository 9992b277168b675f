"""The ops on MXFP4 and NVFP4 weights, laid out as safetensors checkpoints hold them."""

from functools import cache
from math import gcd
from typing import Any

import numpy as np

from baracuda_core.backends.arguments import Packed, i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.layout import aligned_width
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import DType, e4m3, float32, uint8
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import VECTOR_BYTES, Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Sku
from baracuda_core.families import checks
from baracuda_core.families.quant.matrix import (
    FLOATS,
    WARP_DEPTH,
    Matrix,
    check_sizes,
)
from baracuda_core.families.quant.products import (
    infer_product,
    input_gradient,
    multiply,
    weight_gradient,
)
from baracuda_core.ir import formula as formulas
from baracuda_core.ir.functions import Array
from baracuda_core.ir.operands import Exact, Position
from baracuda_core.ir.to_numpy import evaluate
from baracuda_core.schedules.formulas import elementwise

# By the dtype of the scales, in which uint8 stands for e8m0.
FORMATS = {uint8: "MXFP4", e4m3: "NVFP4"}
_GROUPS = {uint8: 32, e4m3: 16}
_SCALES = {
    uint8: "nan if scales == 255 else ldexp(float32(1), int32(scales) - 127)",
    e4m3: "float32(scales)",
}
# e2m1 is a sign, then 0, 0.5, 1, 1.5, 2, 3, 4 or 6.
_WEIGHT = """
code = int32(codes) >> 4 * int32(nibble); size = code & 7
level = float32(size if size < 2 else (2 + (size & 1)) << (size >> 1) >> 1) * 0.5
(-level if code & 8 != 0 else level) * scales
"""


@cache
def _mxfp4_tables() -> tuple[Array, Array]:
    """By the formulas above: the two levels of each byte of codes, and each scale."""
    byte, nibble = np.arange(256, dtype=np.uint8)[:, None], np.arange(2, dtype=np.uint8)
    typed = ("codes", uint8), ("nibble", uint8), ("scales", float32)
    (levels,) = evaluate(formulas.read(_WEIGHT, typed, float32), [byte, nibble, np.float32(1)])
    with np.errstate(over="ignore"):  # 255 is NaN, but both branches are evaluated
        (scales,) = evaluate(formulas.read(_SCALES[uint8], (("scales", uint8),), float32), [byte])
    return levels, scales


def decode_mxfp4_on_host(codes: Array, scales: Array) -> Array:
    """[..., groups, weights] in float32."""
    levels, factors = _mxfp4_tables()
    weights: Array = levels[codes].reshape(*scales.shape, _GROUPS[uint8]) * factors[scales]
    return weights


class Fp4Matrix(Matrix):
    by_rows = True

    def __init__(self, p: Builder, codes: Ref, scales: Ref, global_scale: Ref | None) -> None:
        self.codes, self.scales = p.dense(codes), p.dense(scales)
        self.global_scale = global_scale and global_scale.view(())
        self.n, self.k, self.group = codes.shape[0], 2 * codes.shape[1], _GROUPS[scales.dtype]
        self.align = aligned_width(VECTOR_BYTES, scales.shape[1], WARP_DEPTH // self.group)

    @property
    def traits(self) -> str | None:
        if not self.k or self.codes.shape[1] % VECTOR_BYTES:
            return None
        return f"Fp4<{self.group}, {self.align}, {int(self.scales.size % VECTOR_BYTES != 0)}>"

    def argument(self, p: Builder) -> Packed:
        return struct(self.codes, self.scales, self.global_scale, i32(self.n, self.k))

    def decode_plainly(self, p: Builder, output: Ref, first: int) -> None:
        codes, coded = (ref.narrow(0, first, output.shape[0]) for ref in (self.codes, self.scales))
        scales, shape = p.empty(coded.shape, float32), (coded.size, self.group // 2, 2)
        formula = f"({_SCALES[coded.dtype]}) * whole"
        elementwise(p, formula, scales, float32, scales=Exact(coded), whole=self.global_scale or 1)
        elementwise(
            p,
            _WEIGHT,
            output.reshape(*shape),
            float32,
            codes=Exact(codes.reshape(*shape[:2], 1)),
            scales=scales.reshape(scales.size, 1, 1),
            nibble=Position(shape, 2),
        )


def _checked_shape(codes: Spec, scales: Spec, global_scale: Spec | None) -> Shape:
    checks.dtype(uint8, codes=codes)
    checks.dtype(*FORMATS, scales=scales)
    checks.dtype(float32, global_scale=global_scale)
    group = _GROUPS[scales.dtype]
    checks.last_axis_multiple(group // 2, codes=codes)
    *rows, size = codes.shape
    checks.shape((*rows, 2 * size // group), scales=scales)
    checks.shape((), (1,), global_scale=global_scale)
    return (*rows, 2 * size)


def infer_dequantize(codes: Spec, scales: Spec, global_scale: Spec | None, dtype: DType) -> Spec:
    checks.dtype(*FLOATS, dtype=dtype)
    return Spec(_checked_shape(codes, scales, global_scale), dtype)


def plan_dequantize(
    p: Builder, codes: Ref, scales: Ref, global_scale: Ref | None, output: Ref
) -> None:
    """Rows are cut anew, so that tiles are full whatever the shape."""
    n = output.size // gcd(output.size, 1024)
    codes, scales, output = (ref.reshape(n, ref.size // n) for ref in (codes, scales, output))
    Fp4Matrix(p, codes, scales, global_scale).decode(p, output)


def infer_matmul(x: Spec, codes: Spec, scales: Spec, global_scale: Spec | None) -> Spec:
    checks.axes("N, K / 2", codes=codes)
    n, k = _checked_shape(codes, scales, global_scale)
    check_sizes("codes", codes, n, k)
    return infer_product(x, n, k, "codes")


def plan_matmul(
    p: Builder, sku: Sku, x: Ref, codes: Ref, scales: Ref, global_scale: Ref | None, output: Ref
) -> None:
    multiply(p, sku, x, [Fp4Matrix(p, codes, scales, global_scale)], [output])


def dequantize_gradient(ops: Ops, grad: Value, codes: Value, scales: Value) -> dict[str, Any]:
    return {"global_scale": ops.sum(grad * ops.fp4_dequantize(codes, scales)).reshape(1)}


def gradient(
    ops: Ops,
    needs: set[str],
    grad: Value,
    x: Value,
    codes: Value,
    scales: Value,
    global_scale: Value | None,
) -> dict[str, Any]:
    found = {}
    if global_scale and "global_scale" in needs:
        found = dequantize_gradient(ops, weight_gradient(grad, x), codes, scales)
    if "x" in needs:
        weight = ops.fp4_dequantize(codes, scales, global_scale, grad.dtype)
        found["x"] = input_gradient(grad, weight)
    return found
