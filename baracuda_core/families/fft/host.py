"""A batch of transforms through SciPy. It reads the layout that cuFFT would be given."""

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.geometry import contiguous_strides
from baracuda_core.families.fft.batch import Batch, Side
from baracuda_core.ir.functions import Array


def execute(p: Builder, batch: Batch, target: Ref, source: Ref, inverse: bool) -> None:
    import scipy.fft

    def addressed(ref: Ref, side: Side) -> Ref:
        strides = [side.stride * step for step in contiguous_strides(side.embed)]
        return ref.view(batch.shape_of(side), [side.distance, *strides])

    name = ("i" if inverse else "") + ("fftn" if source.dtype is target.dtype else "rfftn")

    def run(y: Array, x: Array) -> None:
        unscaled = "forward" if inverse else "backward"
        y[...] = getattr(scipy.fft, name)(x, batch.lengths, norm=unscaled)

    p.host(run, addressed(target, batch.target), addressed(source, batch.source))
