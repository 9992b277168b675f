"""A quantised matrix [N, K] inside a plan, whatever its format."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from baracuda_core.backends.arguments import Packed, i32
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import dtypes
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import Spec
from baracuda_core.families import checks

FLOATS = (dtypes.float16, dtypes.bfloat16, dtypes.float32)
WARP_OUTPUTS, WARP_DEPTH = 16, 256
MAX_SIZE = 2**28  # of either axis: kernels count a row's bytes in 32 bits


class Tiling(NamedTuple):
    """A block's warps, as tile.cuh has them."""

    down: int
    along: int
    bulk: bool = False

    @property
    def ctype(self) -> str:
        return f"Tiling<{self.down}, {self.along}, {int(self.bulk)}>"

    @property
    def threads(self) -> int:
        return 32 * self.down * self.along

    @property
    def outputs(self) -> int:
        return WARP_OUTPUTS * self.down

    @property
    def depth(self) -> int:
        return WARP_DEPTH * self.along


def check_sizes(name: str, packed: Spec, n: int, k: int) -> None:
    if n >= MAX_SIZE or k >= MAX_SIZE:
        raise checks.bad_shape(name, packed, "hold under 2^28 outputs and inputs")


class Matrix(ABC):
    n: int
    k: int
    prelude = ""  # that `traits` needs
    downs: Sequence[int] = range(1, 9)  # the warps down a tile at which the format is read well
    by_rows = False  # each output's weights lie together
    fragment_ns = 34  # what decoding adds to the time of one wgmma

    @property
    def suits_bulk(self) -> bool:
        """Whether TMA can bring its tiles."""
        return self.k % WARP_DEPTH == 0

    @property
    @abstractmethod
    def traits(self) -> str | None:
        """Its format in kernels_cu/quant/, or None if it is too irregular for tiles."""

    @abstractmethod
    def argument(self, p: Builder) -> Packed:
        """The format's Matrix."""

    @abstractmethod
    def decode_plainly(self, p: Builder, output: Ref, first: int) -> None:
        """`decode`, for the CPU and for matrices that have no `traits`."""

    def decode(self, p: Builder, output: Ref, first: int = 0) -> None:
        """Fills a dense `output` with rows from `first` on, which is a multiple of 256."""
        if not output.size:
            return
        if p.on_host or not self.traits:
            self.decode_plainly(p, output, first)
            return
        # A block's static shared memory has no room for 64 long rows beside their float32.
        down = 2 if self.by_rows and output.dtype is dtypes.float32 else 4
        tiling, count = Tiling(down, 1), output.shape[0]
        name = f"dequantize<{self.traits}, {output.dtype.ctype}, {tiling.ctype}>"
        p.launch(
            Kernel("quant/dequantize.cu", name, self.prelude),
            ceil_div(count, tiling.outputs) * ceil_div(self.k, tiling.depth),
            tiling.threads,
            *(self.argument(p), output, i32(first), i32(count)),
        )
