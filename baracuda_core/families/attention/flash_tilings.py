"""Chooses the engine and the tile sizes of each flash kernel."""

from typing import NamedTuple

from baracuda_core.backends.protocol import Gpu, Refused
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import VECTOR_BYTES

_TILE_ALIGNMENT = 1024
_GROUP_ROWS = _GROUP_STEP = 64


class Tiling(NamedTuple):
    """The parameters of flash.cu's Tiling, and then its shared memory."""

    engine: str
    warps: int
    warp_rows: int
    step: int
    qk: int
    v: int
    blocks: int
    shared_bytes: int

    @property
    def rows(self) -> int:
        return self.warps * self.warp_rows

    @property
    def ctype(self) -> str:
        return f"Tiling<{', '.join(map(str, self[:-1]))}>"


class Tilings(NamedTuple):
    """A block holds one or two tiles of its own rows (queries or keys, then values or their
    gradient), and two pairs of the other side's. `length` is of its own side."""

    gpu: Gpu
    itemsize: int
    sizes: tuple[int, int]  # of a query and of a value
    simple: bool  # no mask, and a score is the scaled product
    paged: bool

    def forward(self, length: int) -> Tiling:
        widest = max(self.sizes)
        if self._has_warpgroups:
            # With two blocks on an SM, one takes its softmax while the other multiplies.
            lean = widest <= 128 and self.simple and not self.paged
            return self._by_warpgroups(length, 1, 2 if lean else 1)
        return self._by_warps(widest <= 128 and length > 64, 64 if widest <= 64 else 32, 1)

    def queries(self, length: int) -> Tiling:
        if self._has_warpgroups:
            return self._by_warpgroups(length, 2, 1)
        return self._by_warps(max(self.sizes) <= 128, 32, 2)

    def keys(self, length: int) -> Tiling:
        if self._has_warpgroups:
            return self._by_warpgroups(length, 2, 1)
        widest = max(self.sizes)
        return self._by_warps(widest <= 64, 64 if 64 < widest <= 128 and self.simple else 32, 2)

    @property
    def _has_warpgroups(self) -> bool:
        return self.gpu.arch == "sm_90a" and self.itemsize == 2

    @property
    def _statistics_bytes(self) -> int:
        """A query's lse, delta and 1 / mass."""
        return 3 * max(self.itemsize, 4)

    def _by_warpgroups(self, length: int, held: int, blocks: int) -> Tiling:
        qk, v = (ceil_div(size, 64) * 64 or 64 for size in self.sizes)
        group = _GROUP_ROWS * sum((qk, v)[:held]) * self.itemsize
        row = (qk + v) * self.itemsize + self._statistics_bytes
        staged = 2 * _GROUP_STEP * row + _TILE_ALIGNMENT
        groups = 2 if length > _GROUP_ROWS and 2 * group + staged <= self.gpu.shared_bytes else 1
        shared = groups * group + staged
        return Tiling("ByWarpgroups", 4 * groups, 16, _GROUP_STEP, qk, v, blocks, shared)

    def _by_warps(self, tall: bool, step: int, held: int) -> Tiling:
        """The largest that fits."""
        qk, v = (ceil_div(size, 32) * 32 or 32 for size in self.sizes)
        on_tensor_cores = self.itemsize == 2
        # Two row tiles a warp halve its reads of shared memory, and take twice the registers.
        warp_rows = 32 if tall and on_tensor_cores and self.simple else 16
        pitches = [size * self.itemsize + VECTOR_BYTES for size in (qk, v)]
        for warps in (4, 2, 1):
            steps = [n for n in (64, 32, 16) if n <= min(step, 32 * warps)]
            for tried in steps if on_tensor_cores else (16, 8):
                shared = warps * warp_rows * sum(pitches[:held])
                shared += 2 * tried * (sum(pitches) + self._statistics_bytes)
                if shared <= self.gpu.shared_bytes:
                    return Tiling("ByWarps", warps, warp_rows, tried, qk, v, 1, shared)
        raise Refused("its tiles do not fit in this GPU's shared memory")
