"""x @ W.T for quantised matrices: decoded in the product's kernel, or in slabs for a dense one."""

from collections.abc import Sequence

from baracuda_core.backends.arguments import i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import dtypes
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Value
from baracuda_core.catalog.op import Sku
from baracuda_core.families import checks
from baracuda_core.families.gemm.planner import gemm
from baracuda_core.families.gemm.products import rows
from baracuda_core.families.quant import many_rows
from baracuda_core.families.quant.matrix import Matrix, Tiling
from baracuda_core.families.quant.schedule import MOST_FEW_ROWS, schedule
from baracuda_core.schedules.alignment import has_aligned_rows
from baracuda_core.schedules.formulas import elementwise

_EARLY_STEPS = 2  # whose weights are sent to L2 while the previous kernel ends
_SLAB_WEIGHTS, _HOST_SLAB_WEIGHTS = 2**26, 2**22


def infer_product(x: Spec, n: int, k: int, name: str) -> Spec:
    if not x.ndim or x.shape[-1] != k:
        raise checks.bad_shape("x", x, f"be (..., {k}), as '{name}' has {k} inputs")
    return Spec((*x.shape[:-1], n), x.dtype)


def input_gradient(grad: Value, weight: Value) -> Value:
    return (rows(grad) @ weight).reshape(*grad.shape[:-1], weight.shape[1])


def weight_gradient(grad: Value, x: Value) -> Value:
    """In float32, since the scales' gradients are sums of it."""
    return rows(grad).to(dtypes.float32).mT @ rows(x).to(dtypes.float32)


def multiply(
    p: Builder, sku: Sku, x: Ref, matrices: Sequence[Matrix], outputs: Sequence[Ref]
) -> None:
    """An output for each matrix or, given one output and two matrices, silu(first) * second."""
    x, outputs = rows(x), [rows(output) for output in outputs]
    one = _in_slabs
    if sku.backend == "kernel":
        tiled = all(matrix.traits and matrix.traits == matrices[0].traits for matrix in matrices)
        if tiled and many_rows.serves(p, matrices[0], x.dtype, x.shape[0], len(matrices)):
            one = many_rows.multiply
        elif not p.prefer.batch_invariant:  # a few rows are summed in an order for each count
            if not tiled:
                raise Refused("the weights' sizes or groups do not suit its tiles")
            _few_rows(p, x, matrices, outputs)
            return
    x = x.to(dtypes.float32) if p.on_host else x
    if len(outputs) == len(matrices):
        for matrix, output in zip(matrices, outputs):
            one(p, x, matrix, output)
    else:
        gate, up = (p.empty(outputs[0].shape, x.dtype) for _ in matrices)
        for matrix, output in zip(matrices, (gate, up)):
            one(p, x, matrix, output)
        elementwise(p, "silu(gate) * up", outputs[0], gate=gate, up=up)


def _in_slabs(p: Builder, x: Ref, matrix: Matrix, output: Ref) -> None:
    n, k = matrix.n, matrix.k
    limit = _HOST_SLAB_WEIGHTS if p.on_host else _SLAB_WEIGHTS
    height = 256 * ceil_div(ceil_div(n or 1, ceil_div(n * k or 1, limit)), 256)
    for first in range(0, n, height):
        with p.scratch():
            slab = p.empty((min(height, n - first), k), x.dtype)
            matrix.decode(p, slab, first)
            gemm(p, output.narrow(1, first, slab.shape[0]), x, slab.mT)


def _registers(tiling: Tiling) -> int:
    return min(512 // ceil_div(tiling.threads, 128) & -8, 128)


def _few_rows(p: Builder, x: Ref, matrices: Sequence[Matrix], outputs: Sequence[Ref]) -> None:
    count, first, gated = x.shape[0], matrices[0], len(outputs) < len(matrices)
    if count > (limit := MOST_FEW_ROWS[x.dtype.itemsize]):
        raise Refused(f"a dense product is faster for more than {limit} rows")
    widths = [output.shape[1] for output in outputs]
    chosen = schedule(p.gpu, first, sum(widths), x.dtype, count, len(outputs) == 1)
    x = x if has_aligned_rows(x) else p.dense(x)
    tiles = sum(ceil_div(width, chosen.tiling.outputs) for width in widths)
    grid = min(tiles, chosen.most_blocks or tiles) * chosen.splits, ceil_div(count, chosen.rows)
    request = chosen.ctype(p.gpu, first)
    types = f"{first.traits}, {x.dtype.ctype}, {request}, {len(matrices)}, {int(gated)}"
    p.launch(
        Kernel(
            "quant/matmul.cu",
            f"quantized_matmul<{types}, {_registers(chosen.tiling)}>",
            first.prelude,
        ),
        grid,
        chosen.tiling.threads,
        struct(*(matrix.argument(p) for matrix in matrices)),
        struct(*outputs),
        *(x, x.strides[0], i32(count), i32(_EARLY_STEPS)),
        shared_bytes=chosen.shared_bytes(p.gpu),
        cluster=chosen.splits,
        overlaps=True,
    )
