"""Our kernel for one row times a large weight. Unlike cuBLASLt's, it fetches its first weights
while the kernel before it still runs."""

from baracuda_core.backends.arguments import i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.spec import VECTOR_BYTES
from baracuda_core.families.gemm.epilogue import Epilogue, one_by_one
from baracuda_core.schedules.alignment import has_whole_packs

_UNROLL, _MAX_THREADS = 4, 256
_MIN_PACKS, _MAX_PACKS = 32, 1 << 16
_EARLY_BYTES = 96 << 10  # for each SM, which is about a quarter of its share of L2


def matvec(
    p: Builder, output: Ref, x: Ref, weight: Ref, epilogue: Epilogue, gate: Ref | None = None
) -> None:
    """output = epilogue(x @ weight.T), or epilogue(silu(x @ gate.T) * (x @ weight.T))"""
    packs = x.shape[1] * x.dtype.itemsize // VECTOR_BYTES
    blocks, odd = divmod(weight.shape[0], 1 if gate else 2)
    if x.shape[0] != 1 or odd or blocks < p.gpu.processors:
        raise Refused("it is for one row, and a weight with two rows or more for each SM")
    aligned = all(map(has_whole_packs, (x, weight, gate or weight)))
    if not aligned or not _MIN_PACKS <= packs <= _MAX_PACKS:
        raise Refused("it needs dense rows from 512 bytes to 1 MB, in multiples of 16 bytes")
    if gate:
        halves = [struct(ref, ref.strides[0]) for ref in (gate, weight)]
    else:
        halves = [struct(weight.select(0, row), 2 * weight.strides[0]) for row in range(2)]
    threads = geometry.next_power_of_two(geometry.ceil_div(packs, _UNROLL))
    threads = min(max(threads, 32), _MAX_THREADS)
    early = p.gpu.processors * _EARLY_BYTES // (2 * VECTOR_BYTES * min(packs, _UNROLL * threads))
    prelude, types, operands = one_by_one(p, epilogue.loop(output, dtypes.float32))
    name = f"matvec<Formula, {x.dtype.ctype}, {str(bool(gate)).lower()}, {types}>"
    arguments = [*halves, i32(packs), i32(early), *operands]
    p.launch(Kernel("gemm/matvec.cu", name, prelude), blocks, threads, x, *arguments, overlaps=True)
