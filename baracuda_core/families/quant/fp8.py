"""The product of unrounded rows and block-scaled FP8 weights."""

from typing import Any

from baracuda_core.backends.arguments import Packed, i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.layout import divisor_argument
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import e4m3, float32
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import VECTOR_BYTES, Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Sku
from baracuda_core.families import checks
from baracuda_core.families.fp8.blocks import plan_dequantized, scales_gradient, scales_shape
from baracuda_core.families.quant.matrix import (
    FLOATS,
    MAX_SIZE,
    Matrix,
    check_sizes,
)
from baracuda_core.families.quant.products import (
    infer_product,
    input_gradient,
    multiply,
    weight_gradient,
)
from baracuda_core.ir.operands import Exact, Position, Table
from baracuda_core.schedules.formulas import elementwise

_SPAN = 128  # inputs for which a warp stages one scale


class Fp8Matrix(Matrix):
    by_rows = True

    def __init__(self, p: Builder, codes: Ref, scales: Ref, block: Shape) -> None:
        self.codes, self.scales = p.dense(codes), p.dense(scales, float32)
        self.n, self.k = codes.shape
        self.height = min(block[0], MAX_SIZE)
        self.width = block[1] if block[1] < self.k else MAX_SIZE

    @property
    def traits(self) -> str | None:
        return None if not self.k or self.k % VECTOR_BYTES or self.width % _SPAN else "Fp8Blocks"

    def argument(self, p: Builder) -> Packed:
        block = map(divisor_argument, (self.height, self.width))
        return struct(self.codes, self.scales, *block, i32(self.scales.shape[1], self.n, self.k))

    def decode_plainly(self, p: Builder, output: Ref, first: int) -> None:
        of_rows = p.empty((output.shape[0], self.scales.shape[1]), float32)
        elementwise(
            p,
            "scales[(row + first) // height]",
            of_rows,
            float32,
            scales=Table(self.scales, 0, p.bad_index("scales")),
            row=Position(of_rows.shape, 0),
            first=Exact(first),
            height=Exact(self.height),
        )
        codes = self.codes.narrow(0, first, output.shape[0])
        plan_dequantized(p, codes, of_rows, (1, self.width), output)


def infer_matmul(x: Spec, codes: Spec, scales: Spec, block: Shape) -> Spec:
    checks.dtype(e4m3, codes=codes)
    checks.dtype(*FLOATS, scales=scales)
    checks.axes("N, K", codes=codes)
    checks.shape(scales_shape("codes", codes, block), scales=scales)
    n, k = codes.shape
    check_sizes("codes", codes, n, k)
    return infer_product(x, n, k, "codes")


def plan_matmul(
    p: Builder, sku: Sku, x: Ref, codes: Ref, scales: Ref, block: Shape, output: Ref
) -> None:
    multiply(p, sku, x, [Fp8Matrix(p, codes, scales, block)], [output])


def gradient(
    ops: Ops, needs: set[str], grad: Value, x: Value, codes: Value, scales: Value, block: Shape
) -> dict[str, Any]:
    found = {}
    if "scales" in needs:
        found["scales"] = scales_gradient(ops, weight_gradient(grad, x), codes, block)
    if "x" in needs:
        weight = ops.fp8_dequantize_blockwise(codes, scales, block, grad.dtype)
        found["x"] = input_gradient(grad, weight)
    return found
