"""How a product's result is dealt to blocks and their warpgroups."""

from typing import NamedTuple

from baracuda_core.backends.arguments import Packed, i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Gpu
from baracuda_core.base.dtypes import float32, int32
from baracuda_core.base.geometry import ceil_div

WARPGROUP = 128  # threads
_RESERVED_BYTES = 1024  # of shared memory, for each block


class Part(NamedTuple):
    """A struct that a kernel takes."""

    ctype: str
    argument: Packed


class Tiling(NamedTuple):
    """Roles of product.cuh and Grid of scheduler.cuh."""

    rows: int  # of one consumer's sums
    columns: int  # of the result; each product of several has so many
    consumers: int = 2
    ping_pong: bool = False
    cluster: tuple[int, int] = (1, 1)  # down, across; one of them is 1
    blocks: int = 1  # on an SM
    staging_bytes: int = 32 << 10  # the most that the epilogue may take from the stages

    @property
    def height(self) -> int:
        """Of a tile."""
        return self.rows * (1 if self.ping_pong else self.consumers)

    @property
    def threads(self) -> int:
        return (self.consumers + 1) * WARPGROUP

    @property
    def cluster_size(self) -> int:
        return self.cluster[0] * self.cluster[1]

    @property
    def grid(self) -> str:
        return f"tile::Grid<{self.height}, {self.columns}, {self.cluster[0]}, {self.cluster[1]}>"

    def shared_bytes(self, gpu: Gpu) -> int:
        """A block's whole share of an SM, which the kernel fills with stages."""
        return ((gpu.shared_bytes + _RESERVED_BYTES) // self.blocks - _RESERVED_BYTES) & -1024

    def roles(self, gpu: Gpu) -> str:
        numbers = self.consumers, int(self.ping_pong), self.blocks, self.shared_bytes(gpu)
        return f"tile::Roles<{', '.join(map(str, numbers))}>"

    def clusters(self, rows: int, columns: int) -> int:
        """That cover a result."""
        down, across = self.cluster
        return ceil_div(rows, self.height * down) * ceil_div(columns, self.columns * across)

    def resident(self, gpu: Gpu) -> int:
        """Clusters that run at once."""
        return gpu.processors * self.blocks // self.cluster_size

    def fills(self, gpu: Gpu, rows: int, columns: int) -> bool:
        """Whether a result gives work to most of the GPU."""
        return 2 * self.clusters(rows, columns) > self.resident(gpu)


class Scheduler(NamedTuple):
    part: Part
    clusters: int  # the most that it can have work for
    ragged: bool = False  # groups divide the result's rows
    scatters: bool = False  # and those go to any rows
    splits: int = 1  # blocks that share a tile's depth


def batch(tiling: Tiling, groups: int, rows: int, columns: int, depth: int) -> Scheduler:
    part = Part(f"tile::Batch<{tiling.grid}>", struct(i32(groups, rows, columns, depth)))
    return Scheduler(part, groups * tiling.clusters(rows, columns))


def split_k(tiling: Tiling, rows: int, columns: int, depth: int, share: int) -> Scheduler:
    """Each block sums `share` of the depth. If that splits it, every tile has a cluster."""
    splits = ceil_div(depth, share)
    argument = struct(i32(rows, columns, depth, share, splits))
    part = Part(f"tile::SplitK<{tiling.grid}>", argument)
    return Scheduler(part, tiling.clusters(rows, columns), splits=splits)


def stream_k(
    p: Builder, tiling: Tiling, rows: int, columns: int, depth: int, step: int, share: int
) -> Scheduler:
    """The tiles of a last, partial wave are cut into steps of the depth, `share` for each block."""
    tiles, blocks, warps = (
        tiling.clusters(rows, columns),
        tiling.resident(p.gpu),
        4 * tiling.consumers,
    )
    streamed = tiles % blocks
    streamers = ceil_div(streamed * ceil_div(depth, step), share)
    partials = p.empty((streamers, tiling.height, tiling.columns), float32)
    ready = p.zeros((streamers, warps), int32)
    argument = struct(i32(rows, columns, depth, streamed, share), partials, ready, i32(warps))
    return Scheduler(Part(f"tile::StreamK<{tiling.grid}, {step}>", argument), max(tiles, streamers))
