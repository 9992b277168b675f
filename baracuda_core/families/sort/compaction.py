"""Plans a Job of kernels_cu/sort/compact.cu."""

from baracuda_core.backends.arguments import Packed, i32
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.steps import Kernel
from baracuda_core.base.geometry import ceil_div
from baracuda_core.schedules.scan import mailboxes

_THREADS = 256
_ITEMS = 16


def compact(p: Builder, job: str, argument: Packed, rows: int, length: int) -> None:
    tiles = ceil_div(length, _THREADS * _ITEMS)
    kernel, nodes = (
        Kernel("sort/compact.cu", f"compact<{job}, {_ITEMS}>"),
        mailboxes(p, rows, tiles, 8),
    )
    p.launch(kernel, rows * tiles, _THREADS, argument, length, i32(tiles), *nodes)
