"""Plans a Job of kernels_cu/sort/compact.cu."""

from baracuda_core import dtypes
from baracuda_core.backends.arguments import Packed, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.steps import Kernel
from baracuda_core.families.sort.items import split

_THREADS = 256
_TILE = 2048


def compact(p: Builder, job: str, argument: Packed, rows: int, length: int) -> None:
    segment, count = split(p, rows, length, _TILE, 8)
    arguments = argument, struct(length, segment, count), p.empty((rows, count), dtypes.int64)
    for name in ("count_chosen", "number_chosen")[count == 1 :]:
        p.launch(Kernel("sort/compact.cu", f"{name}<{job}>"), rows * count, _THREADS, *arguments)
