"""Plans a batched product and its epilogue, by cuBLASLt, by NumPy or by our own kernel."""

import numpy as np

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.catalog.op import Sku
from baracuda_core.families.gemm.cublaslt.descriptors import FUSED_ACTIVATIONS, leading_dimension
from baracuda_core.families.gemm.cublaslt.product import add_product, can_fuse
from baracuda_core.families.gemm.epilogue import Epilogue
from baracuda_core.families.gemm.wrapping import wrapping_product
from baracuda_core.ir.functions import Array, cast
from baracuda_core.schedules.alignment import has_aligned_rows
from baracuda_core.schedules.product.dense import Product, dense_product, is_worthwhile

_PLAIN = Epilogue()
_MAX_BATCH = 65535  # some of the library's kernels take the batch from a grid's z


def gemm(
    p: Builder,
    output: Ref,
    a: Ref,
    b: Ref,
    epilogue: Epilogue = _PLAIN,
    math: str = "ieee",
    fast_sums: bool = False,
) -> None:
    """output = epilogue(a @ b), for matrices or for batches of them along one axis, in any layout.

    Operands broadcast over the batch. `output` has their dtype or that of their sums, and may
    coincide with the addend. `math` is a SKU's.
    """
    if not output.size:
        return
    batch = output.shape[0] if output.ndim == 3 else 1
    output, a, b = [x.broadcast_to((batch, *x.shape[-2:])) for x in (output, a, b)]
    if epilogue.addend:
        epilogue = epilogue._replace(addend=epilogue.addend.broadcast_to(output.shape))
    if a.shape[2] == 0:
        epilogue.apply(p, output, 0.0)
    elif p.fusing:  # the partitioner may give it an epilogue
        p.steps.append(Product(a, [b.mT], epilogue.loop(output, _sum_dtype(a))))
    elif p.prefer.batch_invariant:
        own_gemm(p, output, a, b, epilogue)
    elif not p.backend.runs("cublaslt", ()):
        product = output if epilogue.is_empty else p.empty(output.shape, _sum_dtype(a))
        p.host(_multiply_on_host, product, a, b, product.dtype, _sum_dtype(a))
        epilogue.apply(p, output, product)
    elif batch <= _MAX_BATCH:
        with p.backend.current():
            _plan_library(p, output, a, b, epilogue, math, fast_sums)
    else:
        for start in range(0, batch, _MAX_BATCH):
            count = min(_MAX_BATCH, batch - start)
            addend = epilogue.addend and epilogue.addend.narrow(0, start, count)
            d, x, y = (ref.narrow(0, start, count) for ref in (output, a, b))
            gemm(p, d, x, y, epilogue._replace(addend=addend), math, fast_sums)


def gemm_by(p: Builder, sku: Sku, output: Ref, a: Ref, b: Ref, epilogue: Epilogue = _PLAIN) -> None:
    if not a.dtype.inexact:
        wrapping_product(p, output, a, b, epilogue)
    elif sku.backend == "kernel":
        own_gemm(p, output, a, b, epilogue)
    else:
        gemm(p, output, a, b, epilogue, sku.entry.math)


def own_gemm(
    p: Builder,
    output: Ref,
    a: Ref,
    b: Ref,
    epilogue: Epilogue = _PLAIN,
    unactivated: Ref | None = None,
) -> None:
    """`gemm` by our kernel, which refuses where cuBLASLt is as fast, unless it is forced to."""
    if not p.forced and not unactivated and epilogue.activation in FUSED_ACTIVATIONS:
        raise Refused("cuBLASLt needs no second pass")
    product = Product(a, [b.mT], epilogue.loop(output, dtypes.float32, unactivated))
    if not p.forced and not is_worthwhile(p, product):
        raise Refused("cuBLASLt and a second pass are faster")
    if output.size:
        dense_product(p, product)


def _sum_dtype(operand: Ref) -> DType:
    return operand.dtype.wide if operand.dtype.inexact else dtypes.int32


def _multiply_on_host(output: Array, a: Array, b: Array, dtype: DType, sums: DType) -> None:
    if sums.inexact:
        np.copyto(output, cast(cast(a, sums) @ cast(b, sums), dtype))
    else:  # BLAS is exact on integers below 2^53, and NumPy's own integer product is slow
        product = a.astype(np.float64) @ b.astype(np.float64)
        np.copyto(output, product.astype(np.int64), casting="unsafe")


def _describable(p: Builder, ref: Ref) -> Ref:
    """Copies only what no leading dimension can describe, and a repeated matrix only once."""
    if leading_dimension(ref) or leading_dimension(ref, True):
        return ref
    distinct = ref.narrow(0, 0, 1) if ref.strides[0] == 0 else ref
    return p.copy(p.empty(distinct.shape, ref.dtype), distinct).broadcast_to(ref.shape)


def _plan_library(
    p: Builder, output: Ref, a: Ref, b: Ref, epilogue: Epilogue, math: str, fast_sums: bool
) -> None:
    """Fuses as much of the epilogue as the library will take."""
    by_columns = not leading_dimension(output) and leading_dimension(output, True)
    if by_columns and not (epilogue.bias or epilogue.scale_a):
        output, a, b = output.mT, b.mT, a.mT
        epilogue = epilogue._replace(addend=epilogue.addend and epilogue.addend.mT)
    if a.dtype.itemsize == 1:  # 8-bit operands must both be dense along the summed axis
        a, b = (
            x if has_aligned_rows(x) and leading_dimension(x) else p.dense(x) for x in (a, b.mT)
        )
        b = b.mT
    a, b = _describable(p, a), _describable(p, b)

    def attempt(target: Ref, fused: Epilogue) -> bool:
        return can_fuse(fused, target.dtype) and add_product(
            p, target, a, b, fused, math, fast_sums
        )

    if leading_dimension(output) and output.dtype.itemsize > 1:
        epilogue = _with_usable_addend(p, output, epilogue)
        if attempt(output, epilogue):
            return
        if epilogue.activation and attempt(output, epilogue._replace(activation=None)):
            Epilogue(activation=epilogue.activation).apply(p, output, output)
            return
    product = p.empty(output.shape, _sum_dtype(a))
    if not attempt(product, _PLAIN):
        raise Refused("cuBLASLt has no algorithm for these operands")
    epilogue.apply(p, output, product)


def _with_usable_addend(p: Builder, output: Ref, epilogue: Epilogue) -> Epilogue:
    """The library adds a dense row, or beta times a matrix that is laid out as the output is."""
    addend, beta = epilogue.addend, epilogue.beta
    if epilogue.bias and (dense := p.dense(epilogue.bias)) is not epilogue.bias:
        epilogue = epilogue._replace(bias=dense)
    if not addend:
        return epilogue
    if leading_dimension(addend) and addend.dtype is output.dtype and not isinstance(beta, Ref):
        return epilogue
    epilogue = epilogue._replace(beta=None, addend=None)
    is_row = all(size == 1 or step == 0 for size, step in zip(addend.shape[:2], addend.strides))
    if is_row and not epilogue.bias:
        row = p.empty(output.shape[2:], output.dtype)
        Epilogue(beta=beta, addend=addend.select(0, 0).select(0, 0)).apply(p, row, 0.0)
        return epilogue._replace(bias=row)
    Epilogue(beta=beta, addend=addend).apply(p, output, 0.0)
    return epilogue._replace(addend=output)
