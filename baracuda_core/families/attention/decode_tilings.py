"""Chooses a decode kernel and its tiles, and how the keys are shared out."""

from itertools import product
from typing import NamedTuple

from baracuda_core.backends.protocol import Gpu, Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.base.geometry import ceil_div, next_power_of_two
from baracuda_core.base.spec import VECTOR_BYTES

_WARP_COLUMNS = 256  # of the output, which take 128 registers a thread
_WARP_BYTES = 8192  # of a stage; one warp cannot copy and multiply more in time
_MAX_WARPS = 8  # fit in an SM's registers whatever they use
_RESERVED_BYTES, _LINE_BYTES = 1024, 128  # of shared memory: for each block, and its granule
_LEAST_SHARE = 64  # keys; a shorter split costs more to merge than to attend to
_SHORT_BYTES = 2 << 20  # read by an SM; with less, the launch and the merge count
# Batch-invariant parts: the most in a sequence, and the workspace that their slots may take.
_MOST_PARTS, _SEQUENCE_BYTES = 64, 4 << 20


class Shares(NamedTuple):
    """The first four are as in splits.cuh."""

    batch: int
    workers: int
    least_share: int
    most_parts: int  # of a sequence, if its own length alone decides them; else 0
    usual_parts: int  # for which the merge is shaped, and which so decides the order of its sums

    @property
    def slots(self) -> int:
        return self.batch * self.most_parts or self.batch + self.workers


class Tiling(NamedTuple):
    template: str  # and its file
    ctype: str
    blocks_of_group: int
    threads: int
    step: int
    shared_bytes: int
    blocks_per_sm: int = 1
    early_keys: int = 0  # to prefetch while the kernel before still runs, if it may start then

    def _resident(self, gpu: Gpu, key_heads: int) -> int:
        return gpu.processors * self.blocks_per_sm // (key_heads * self.blocks_of_group) or 1

    def even_shares(self, gpu: Gpu, batch: int, key_heads: int, keys: int) -> Shares:
        """As many as the GPU holds, or a few less if they then end where equal sequences do."""
        most, least = self._resident(gpu, key_heads), _LEAST_SHARE // self.step
        even = most // batch * batch or ceil_div(batch, ceil_div(batch, most))
        shares = ceil_div(batch * (ceil_div(keys, self.step) or 1), least)
        workers = min(even if 16 * even >= 15 * most else most, shares)
        return Shares(batch, workers, least, 0, ceil_div(workers, batch))

    def invariant_shares(
        self, gpu: Gpu, batch: int, key_heads: int, keys: int, key_bytes: int, slot_bytes: int
    ) -> Shares:
        """A short cache lowers `most_parts` only to a count that no sequence in it exceeds."""
        # A slot as large as many keys is worth writing only for a longer part.
        size, usual = (1024, 8) if slot_bytes > 16 * key_bytes else (256, 32)
        parts = min(max(_SEQUENCE_BYTES // slot_bytes, 8), _MOST_PARTS, ceil_div(keys, size) or 1)
        workers = min(self._resident(gpu, key_heads), batch * parts)
        return Shares(batch, workers, size // self.step, parts, usual)


def by_warpgroups(gpu: Gpu, q: Ref, k: Ref, v: Ref, group: int) -> Tiling | None:
    """latent_decode.cu, where it serves. `group` counts the queries that share the keys."""
    values = ceil_div(v.shape[-1], 128) * 128
    keys = max(ceil_div(k.shape[-1], 64) * 64, values)
    if gpu.arch != "sm_90a" or q.dtype.itemsize != 2 or values > 512 or keys > 576:
        return None
    ctype = f"LatentTiling<{q.dtype.ctype}, {keys}, {values}, {gpu.shared_bytes}>"
    return Tiling("latent_decode", ctype, ceil_div(group, 64), 512, 64, gpu.shared_bytes)


def by_warps(gpu: Gpu, q: Ref, k: Ref, v: Ref, group: int, latent: bool, rows: float) -> Tiling:
    """decode.cu, for reading at most `rows` keys over all sequences and key heads."""
    itemsize = k.dtype.itemsize
    granule = max(64 // itemsize, 32)
    parts = next_power_of_two(ceil_div(v.shape[-1], _WARP_COLUMNS))
    if group <= 16 and 32 * (k.shape[-1] + v.shape[-1]) * itemsize > _WARP_BYTES:
        parts = max(parts, 2)
    values = ceil_div(v.shape[-1], granule * parts) * granule * parts
    keys = max(ceil_div(k.shape[-1], granule) * granule, granule, values * latent)
    lines = [n * itemsize for n in ([keys] if latent else [keys, values])]
    swizzled = [n for n in lines if q.dtype.itemsize == 2 and n % _LINE_BYTES == 0]
    pitch = sum(lines) + VECTOR_BYTES * (len(lines) - len(swizzled))

    def shared_bytes(row_tiles: int, step: int, stages: int) -> int:
        return 16 * row_tiles * (keys * q.dtype.itemsize + VECTOR_BYTES) + stages * step * pitch

    most = min(next_power_of_two(ceil_div(group, 16)), _MAX_WARPS // parts)
    for row_tiles, step in product((8, 4, 2, 1), (32, 16)):
        if row_tiles <= most and shared_bytes(row_tiles, step, 2) <= gpu.shared_bytes:
            break
    else:
        raise Refused("its heads are too wide for shared memory")

    # Eight warps, each with one stage in flight, saturate HBM. More in flight only slows it.
    room, warps = gpu.shared_bytes + _RESERVED_BYTES, row_tiles * parts
    stages, shared, early_keys = 2, shared_bytes(row_tiles, step, 2), 0
    blocks = min(room // (shared + _RESERVED_BYTES), _MAX_WARPS // warps)
    short = gpu.capability >= 90 and rows * sum(lines) <= _SHORT_BYTES * gpu.processors
    deeper = shared_bytes(row_tiles, step, 3)
    if short and 2 <= blocks <= 4 and deeper + _RESERVED_BYTES <= room // 2:
        # Two blocks leave fewer splits to merge. Blocks that start early would crowd onto the SMs
        # that are free first, so each takes just too much shared memory for a third.
        stages, blocks, early_keys = 3, 2, 4 * step
        shared = max(deeper, room // 3 - _RESERVED_BYTES + _LINE_BYTES)
    blocks_of_group = ceil_div(group, 16 * row_tiles)
    sizes = row_tiles, parts, step, stages, keys, values, latent
    types = ", ".join([q.dtype.ctype, k.dtype.ctype, *(str(n).lower() for n in sizes)])
    ctype = f"DecodeTiling<{types}>"
    return Tiling("decode", ctype, blocks_of_group, 32 * warps, step, shared, blocks, early_keys)
