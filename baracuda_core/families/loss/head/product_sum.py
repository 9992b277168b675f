"""A sum of matrix products that is rounded once."""

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref

TILE_ROWS = 256  # of the largest tile in a matrix product


class ProductSum:
    """output = the sum of a @ b over `terms` calls of `add`, once `finish` is called.

    16-bit floats are summed in float32. Meanwhile the dense output has room for the sums of half
    its rows, so only the others take workspace.
    """

    def __init__(self, p: Builder, output: Ref, terms: int) -> None:
        self.p, self.output, self.started = p, output, False
        (rows, columns), wide = output.shape, output.dtype.wide
        self.parts = [(0, output)]  # the first row of each, and its sums
        if wide is not output.dtype and terms > 1:
            split = rows // 2 // TILE_ROWS * TILE_ROWS
            head = output.view((split, columns), dtype=wide)
            self.parts = [(0, head), (split, p.empty((rows - split, columns), wide))]

    @staticmethod
    def workspace_bytes(output: Ref) -> int:
        return output.size * (output.dtype.wide.itemsize - output.dtype.itemsize)

    def add(self, a: Ref, b: Ref) -> None:
        for first, sums in self.parts:
            rows = a.narrow(0, first, sums.shape[0])
            self.p.ops.addmm(sums, rows, b, sums.dtype, beta=int(self.started), out=sums)
        self.started = True

    def finish(self) -> None:
        if len(self.parts) == 1:
            return
        p, output, ((_, head), (split, tail)) = self.p, self.output, self.parts
        # Narrowed in place, the head's first half would overwrite sums that are still to be read.
        # Its second half lands on those, once they are.
        half = split // 2
        p.copy(output.narrow(0, 0, half), head.narrow(0, 0, half).to(output.dtype))
        p.copy(output.narrow(0, half, half), head.narrow(0, half, half))
        p.copy(output.narrow(0, split, tail.shape[0]), tail)
