"""The twins of kernels_cu/sampling/sampler.cuh, and how a row is spread over a cluster."""

from typing import Any, NamedTuple

import numpy as np

from baracuda_core.backends.arguments import Argument, Packed, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.layout import aligned_width
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import dtypes
from baracuda_core.base.errors import require
from baracuda_core.base.geometry import Shape, ceil_div, next_power_of_two
from baracuda_core.base.spec import VECTOR_BYTES
from baracuda_core.families.sampling.batch import by_row, check_per_row
from baracuda_core.families.uniform import uniform
from baracuda_core.ir.functions import Array
from baracuda_core.ir.philox import philox

_STRETCH = 1024
_MOST_CHUNKS = 1024
_MOST_BLOCKS = 8
_FEWEST_CHUNKS = 8  # of a block; with fewer, a cluster's barriers cost more than it saves
_TALLY_BYTES = 30 << 10  # of shared memory, with what a block must leave to the system
_LOW = 0xFFFFFFFF


def check_seeds(batch: Shape, arguments: dict[str, Any]) -> None:
    seeds, offsets = arguments["seeds"], arguments["offsets"]
    check_per_row(batch, {"seeds": seeds, "offsets": offsets}, whole=True)
    require(seeds is not None or offsets is None, "'offsets' needs 'seeds'")


def rng(p: Builder, arguments: dict[str, Any]) -> Packed:
    given = (by_row(arguments[name]) or 0 for name in ("seeds", "offsets"))
    wide = (v.to(dtypes.int64) if isinstance(v, Ref) else v for v in given)
    key = arguments["generator"]
    return struct(key and p.dense(key), *(uniform(v, dtypes.int64)[1] for v in wide))


def of_row(value: Any, row: int) -> Any:
    value = np.asarray(value)
    return value.flat[row if value.ndim else 0]


def unit_uniform(arguments: dict[str, Any], row: int, n: int) -> float:
    if arguments["seeds"] is None:
        key0, key1, *calls = map(int, np.asarray(arguments["generator"]).view(np.uint32))
        counter = [n, row, *calls]
    else:
        given = (arguments[name] for name in ("seeds", "offsets"))
        seed, offset = (0 if v is None else int(of_row(v, row)) % 2**64 for v in given)
        counter, key0, key1 = [n, 0, offset & _LOW, offset >> 32], seed & _LOW, seed >> 32
    high, low, _, _ = map(int, philox([*map(np.asarray, counter)], key0, key1))
    return ((high << 32 | low) >> 11) / 2**53


def is_distribution(weights: Array) -> bool:
    return bool((weights >= 0).all() and 0 < weights.sum() < np.inf)


def draw(weights: Array, unit: float) -> int:
    running = np.cumsum(weights)
    return int(min(np.searchsorted(running, unit * running[-1], "right"), running.argmax()))


class Spread(NamedTuple):
    rows: int
    vec: int
    chunk: int
    blocks: int
    threads: int
    kept: int  # chunks that a block has room to keep in shared memory

    @classmethod
    def of(cls, p: Builder, rows: int, scores: Ref) -> "Spread":
        n = scores.shape[-1]
        chunk = ceil_div(n, _STRETCH * _MOST_CHUNKS) * _STRETCH
        chunks = ceil_div(n, chunk)
        most = min(p.gpu.processors // rows, chunks // _FEWEST_CHUNKS, _MOST_BLOCKS)
        blocks = next_power_of_two(most + 1) // 2 if most and p.gpu.has_clusters else 1
        # With rows to spare, two blocks share an SM, so that one reads while the other draws.
        warps = min(
            next_power_of_two(ceil_div(chunks, blocks)), 16 if rows > p.gpu.processors else 32
        )
        vec = aligned_width(VECTOR_BYTES // scores.dtype.itemsize, n)
        room = p.gpu.shared_bytes // (2 if rows > p.gpu.processors else 1) - _TALLY_BYTES
        kept = min(room // (4 * chunk), ceil_div(chunks, blocks))
        return cls(rows, vec, chunk, blocks, 32 * warps, kept)

    def launch(self, p: Builder, name: str, *arguments: Argument) -> None:
        kernel = Kernel("sampling/sample.cu", name)
        grid, copies = self.rows * self.blocks, 4 * self.chunk * self.kept
        p.launch(kernel, grid, self.threads, *arguments, cluster=self.blocks, shared_bytes=copies)
