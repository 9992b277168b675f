"""The gather skeleton, on either backend."""

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base.spec import VECTOR_BYTES
from baracuda_core.families.indexing.lookup import THREADS, Lookup, walk
from baracuda_core.ir.functions import Array
from baracuda_core.ir.operands import Exact, Table
from baracuda_core.schedules.formulas import elementwise


def gather(p: Builder, output: Ref, table: Ref, lookup: Lookup) -> None:
    """Fills `output`, which may have any strides. A dropped index gives zeros, a bad one NaN."""

    def on_host(output: Array, table: Array, index: Array) -> None:
        paired, partners = lookup.on_host(index, output.shape, table.shape[lookup.dim])
        if paired is not ...:
            output[...] = 0
        output[paired] = table[partners]

    if not output.size:
        return
    if p.fusing and lookup.fault:
        window = [table.shape[d] if d == lookup.dim else n for d, n in enumerate(output.shape)]
        entries = Table(table.view(window, table.strides), lookup.dim, lookup.fault)
        return elementwise(p, "x[i]", output, x=entries, i=Exact(lookup.indices))
    if p.on_host:
        p.host(on_host, output, table, lookup.indices)
        return
    itemsize = table.dtype.itemsize
    packs = walk(p, lookup, table, output, VECTOR_BYTES // itemsize)
    unit = packs.width * itemsize
    unroll = {16: 2, 8: 4}.get(unit, 8)
    kernel = Kernel("indexing/gather.cu", f"gather<{unit}, {unroll}, {packs.ctype}>")
    p.launch(kernel, packs.blocks(unroll), THREADS, packs.argument, table, output)
