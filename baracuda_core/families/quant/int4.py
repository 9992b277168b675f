"""What AWQ, GPTQ and Marlin share: 4-bit codes, with a zero and a scale for each group."""

from abc import abstractmethod
from collections.abc import Callable
from math import gcd
from typing import Any

from baracuda_core.backends.arguments import Packed, i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.layout import divisor_argument
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import DType, float32, int32, int64
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.indexing.constants import filled
from baracuda_core.families.quant.matrix import FLOATS, MAX_SIZE, WARP_DEPTH, Matrix
from baracuda_core.families.quant.products import input_gradient, weight_gradient
from baracuda_core.ir.operands import Exact, Position, Table
from baracuda_core.schedules.formulas import elementwise

RUN = 16  # weights that a lane decodes with one scale


def check_groups(n: int, k: int, even: bool, **given: Spec) -> None:
    """`given` is the codes, zeros and scales, by the names that an error should use."""
    (codes_name, codes), (zeros_name, zeros), (scales_name, scales) = given.items()
    checks.dtype(int32, **{codes_name: codes, zeros_name: zeros})
    checks.dtype(*FLOATS, **{scales_name: scales})
    if n % 8 or n >= MAX_SIZE or k >= MAX_SIZE:
        rule = "hold a multiple of 8 outputs, and under 2^28 outputs and inputs"
        raise checks.bad_shape(codes_name, codes, rule)
    checks.shape(("groups", n), **{scales_name: scales})
    groups = scales.shape[0]
    checks.shape((groups, n // 8), **{zeros_name: zeros})
    if k and (not groups or (even and k % groups)):
        raise checks.bad_shape(scales_name, scales, f"have a count of groups that divides K = {k}")


# The weights [N, K] that a format's codes have under some scales, in some dtype.
Decode = Callable[[Value, DType], Value]


def scales_gradient(
    ops: Ops, grad: Value, decode: Decode, scales: Spec, g_idx: Value | None = None
) -> Any:
    """From that of the weights, each of which is its scale times what a scale of 1 gives."""
    terms = (grad * decode(filled(ops, scales, 1), float32)).mT
    if g_idx:
        return ops.index_add(filled(ops, scales, 0, float32), 0, g_idx, terms)
    groups, n = scales.shape
    return ops.sum(terms.reshape(groups, terms.shape[0] // (groups or 1), n), 1)


def product_gradients(
    ops: Ops,
    needs: set[str],
    grad: Value,
    x: Value,
    decode: Decode,
    scales: Value,
    g_idx: Value | None = None,
) -> dict[str, Any]:
    found = {"x": input_gradient(grad, decode(scales, grad.dtype))} if "x" in needs else {}
    if "scales" in needs:
        found["scales"] = scales_gradient(ops, weight_gradient(grad, x), decode, scales, g_idx)
    return found


class Int4Matrix(Matrix):
    format: str  # of int4.cuh
    nibble = "c"  # the formula of output c's place in a word of zeros

    def __init__(
        self,
        p: Builder,
        k: int,
        codes: Ref,
        zeros: Ref,
        scales: Ref,
        group_of: Ref | None = None,
        zero_bias: int = 0,
    ) -> None:
        self.codes, self.zeros, self.scales = p.dense(codes), p.dense(zeros), p.dense(scales)
        self.group_of, self.zero_bias = group_of and p.dense(group_of), zero_bias
        (self.groups, self.n), self.k = scales.shape, k
        self.group = k // (self.groups or 1)
        self.span = gcd(self.group, WARP_DEPTH) if self.groups > 1 and not group_of else WARP_DEPTH

    @property
    def traits(self) -> str | None:
        if not self.k or self.k % 8 or self.span < RUN:
            return None
        return f"{self.format}<{self.scales.dtype.ctype}, {0 if self.group_of else self.span}>"

    def argument(self, p: Builder) -> Packed:
        return struct(
            *(self.codes, self.zeros, self.scales, self.group_of),
            p.raising(p.bad_index("g_idx")),
            divisor_argument(self.group),
            i32(self.groups, self.zero_bias, self.n, self.k),
        )

    @abstractmethod
    def code(self, p: Builder, first: int, count: int) -> tuple[str, dict[str, Any]]:
        """A formula, and its operands, for input k of output first + 8 * word + c."""

    def decode_plainly(self, p: Builder, output: Ref, first: int) -> None:
        count, fault = output.shape[0], p.bad_index("g_idx")
        shape = count // 8, 8, self.k
        code, operands = self.code(p, first, count)
        zeros = self.zeros.mT.narrow(0, first // 8, count // 8).unsqueeze(1)
        scales = self.scales.mT.narrow(0, first, count).reshape(count // 8, 8, self.groups)
        elementwise(
            p,
            f"nibble = {self.nibble}; g = {'group' if self.group_of else 'k // group'};"
            f"cast((({code}) & 15) - ((zeros[g] >> 4 * nibble) + bias & 15)) * scales[g]",
            output.reshape(*shape),
            float32,
            zeros=Table(zeros, 2, fault, int64),
            scales=Table(scales, 2, fault),
            group=Exact(self.group_of or self.group),
            bias=Exact(self.zero_bias),
            word=Position(shape, 0),
            c=Position(shape, 1),
            k=Position(shape, 2),
            **operands,
        )
