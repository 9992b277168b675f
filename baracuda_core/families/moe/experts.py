"""A stack of experts' matrices (E, N, K), dense or quantised."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple, Self

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import ArgumentTypeError, UnsupportedError, require
from baracuda_core.base.geometry import Shape, ceil_div
from baracuda_core.catalog.op import Sku
from baracuda_core.families import checks
from baracuda_core.families.moe.groups import Groups, Routing
from baracuda_core.families.moe.packed import packed_product
from baracuda_core.families.moe.product import gathered, grouped_product, product_on_host
from baracuda_core.families.quant.fp4 import Fp4Matrix, decode_mxfp4_on_host
from baracuda_core.families.quant.gguf import GgufMatrix
from baracuda_core.families.quant.gguf_blocks import block_of, decode_on_host
from baracuda_core.families.quant.matrix import MAX_SIZE, Matrix
from baracuda_core.families.quant.weight import Weight
from baracuda_core.ir.functions import Array

_SLAB_BYTES = 2**29


def described(experts: Any, format: str | None) -> Any:
    """Blocks of a `format`, as a QuantTensor is unpacked."""
    return experts if format is None else [f"gguf format={format}", experts]


def checked_shape(name: str, given: Any) -> Shape:
    """Of an argument of the type Weight."""
    weight = Weight(name, given)
    stack = weight.spec
    if stack.dtype is dtypes.uint8:
        raise ArgumentTypeError(f"'{name}' is uint8; make a QuantTensor of it")
    checks.kind("float", **{name: stack})
    checks.axes("experts, outputs, inputs", **{name: stack})
    if weight.is_packed:
        count, columns, depth = stack.shape
        require(max(count * columns, depth) < MAX_SIZE, f"'{name}' has 2^28 rows or inputs")
    return stack.shape


def check_frozen(needs: Collection[str], **stacks: Any) -> None:
    for name, given in stacks.items():
        if name in needs and Weight(name, given).is_packed:
            raise UnsupportedError(f"'{name}' is quantised, and its scales have no gradient")


class Experts(NamedTuple):
    """Dense matrices, or those that kernels decode: GGUF's blocks, and MXFP4's codes."""

    shape: Shape
    data: Ref
    format: str | None = None
    scales: Ref | None = None

    @classmethod
    def of(cls, p: Builder, sku: Sku, given: Any, dtype: DType) -> Self:
        """For products with rows of `dtype`. A stack in any other format is decoded whole."""
        weight = Weight("experts", given)
        if weight.is_packed and not p.on_host and dtype.itemsize == 2 and sku.entry.math == "ieee":
            raise Refused("tensor cores take decoded weights in 16 bits")
        shape, data = weight.spec.shape, weight.tensors[0]
        format, scales = weight.parts.get("format"), weight.parts.get("scales")
        mxfp4 = weight.family == "fp4" and [x.dtype for x in weight.tensors] == [dtypes.uint8] * 2
        if not (data.size and (format or mxfp4)):
            return cls(shape, weight.dense(p.ops, dtype))
        if p.on_host:
            return cls(shape, data, format, scales)
        if format and block_of(format).weights == 1 and dtypes.as_dtype(format.lower()) is dtype:
            return cls(shape, p.dense(data).view(shape, dtype=dtype))
        return cls(shape, p.dense(data), format, scales and p.dense(scales))

    @property
    def is_dense(self) -> bool:
        return not (self.format or self.scales)

    def product(
        self,
        p: Builder,
        output: Ref,
        x: Ref,
        groups: Groups,
        routing: Routing,
        transposed: bool = False,
    ) -> None:
        """As `grouped_product`: x @ W.T or, if `transposed`, x @ W."""
        if not output.size:
            return
        if self.is_dense:
            grouped_product(
                p, output, x, self.data.mT if transposed else self.data, groups, routing
            )
        elif p.on_host:

            def decode(*parts: Array) -> Array:
                matrix = self._decoded_on_host(*parts)
                return matrix.T if transposed else matrix

            parts = [self.data, self.scales] if self.scales else [self.data]
            product_on_host(p, output, x, parts, groups, routing, decode)
        elif transposed or not packed_product(p, output, x, self._stacked(p), groups, routing):
            x, sources = gathered(p, x, routing.sources, groups, output.shape[1])
            for slab, some in self.slabs(p, x.dtype, groups):
                Experts(slab.shape, slab).product(
                    p, output, x, some, routing._replace(sources=sources), transposed
                )

    def slabs(self, p: Builder, dtype: DType, groups: Groups) -> Iterator[tuple[Ref, Groups]]:
        """On a GPU, the dense matrices of a few experts at a time, and their groups."""
        if self.is_dense:
            yield self.data, groups
            return
        count, columns, depth = self.shape
        step = ceil_div(count, ceil_div(count * columns * depth * dtype.itemsize, _SLAB_BYTES))
        for first in range(0, count, step):
            size = min(step, count - first)
            data = self.data.narrow(0, first, size)
            scales = self.scales and self.scales.narrow(0, first, size)
            with p.scratch():
                slab = p.empty((size * columns, depth), dtype)
                self._replace(data=data, scales=scales)._stacked(p).decode(p, slab)
                yield slab.view((size, columns, depth)), groups.part(first, size)

    def _stacked(self, p: Builder) -> Matrix:
        count, columns, row_bytes = self.data.shape
        rows = self.data.reshape(count * columns, row_bytes)
        if self.scales:
            return Fp4Matrix(p, rows, self.scales.reshape(count * columns, -1), None)
        assert self.format
        return GgufMatrix(p, rows, self.format)

    def _decoded_on_host(self, data: Array, scales: Array | None = None) -> Array:
        if scales is None:
            assert self.format
            return decode_on_host(data, self.format).reshape(len(data), -1)
        return decode_mxfp4_on_host(data, scales).reshape(len(data), -1)
