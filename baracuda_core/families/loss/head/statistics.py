"""The softmax of a head's rows, as a few numbers for each token.

With z a logit: `peak` is the largest, `total` is sum(exp(z - peak)), `mean` is the expected
z - peak, and `picked` is the z of the token's class. A log-sum-exp would lose the total beside a
huge peak. No logit is rounded to 16 bits on the way.
"""

from math import prod
from typing import Any, NamedTuple

from baracuda_core.backends.arguments import f32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base.dtypes import float16, float32
from baracuda_core.base.geometry import ceil_div
from baracuda_core.families.loss.head.chunks import Head
from baracuda_core.families.loss.head.logits import Scaling
from baracuda_core.ir.operands import Exact, Table
from baracuda_core.schedules.formulas import along, functions
from baracuda_core.schedules.product import loaders
from baracuda_core.schedules.product.epilogue import Finish
from baracuda_core.schedules.product.launch import DENSE, dense_mainloop, launch, mma, require_small
from baracuda_core.schedules.product.tiling import Part, Tiling, batch

# exp(gap) is 0 from here down, even in float64. Unlike -inf, it may be multiplied by that 0.
GAP = "fmax({} - peak, -1000.0)"
_OF_ROWS = f"""peak, total = sum_exp(z)
gap = {GAP.format("z")}
own = (row[t] if biases is None else row[t] + biases[t]) if t is not None and t >= 0 else 0.0
peak, total, sum(gap * exp_approx(gap)) / total, scaled_logit(cast(own), z_inner, z_outer)"""
_OF_TILES = f"""peak = amax(peaks)
gap = {GAP.format("peaks")}
total = sum(exp_approx(gap) * totals)
peak, total, sum(exp_approx(gap) * (weighted + gap * totals)) / total"""

_KERNEL = Kernel("loss/softmax_statistics.cu", DENSE.name)
_TILING = Tiling(128, 192, ping_pong=True)  # which hides the exponentials
_WIDTH = _TILING.columns
_CLUSTERED_ROWS = 1024


class Statistics(NamedTuple):
    peak: Ref
    total: Ref
    mean: Ref | None = None
    picked: Ref | None = None


class Kept(NamedTuple):
    """A chunk's logits, for a formula to read. The classes may take two axes, and be padded."""

    head: Head
    scaling: Scaling
    stored: Ref  # the `wide_sums`, or else each logit's gap to its tile's peak
    peaks: Ref | None = None

    def read_as(self, z: str) -> tuple[str, dict[str, Any]]:
        """The line that defines `z`, and its values. They include z_inner and z_outer."""
        values = {"stored": self.stored, "shift": self.peaks or self.head.b}
        values = {f"{z}_{name}": x for name, x in (values | self.scaling._asdict()).items()}
        text = f"{z}_stored + {z}_shift" if values[f"{z}_shift"] else f"{z}_stored"
        text = text if self.peaks else f"scaled_logit({text}, {z}_inner, {z}_outer)"
        return f"{z} = {text}\n", values | {"narrow": self.head.x.dtype.itemsize == 2}

    def by_token(self, x: Any) -> Any:
        """A vector, such that it broadcasts over the classes."""
        vector = isinstance(x, Ref) and x.ndim
        return x.reshape(x.size, *[1] * (self.stored.ndim - 1)) if vector else x

    def room(self, p: Builder) -> Ref:
        """For the logits' gradient: their own, if it is as wide."""
        stored, dtype = self.stored, self.head.x.dtype
        same = stored.dtype.itemsize == dtype.itemsize
        return stored.view(stored.shape, dtype=dtype) if same else p.empty(stored.shape, dtype)

    def matrix(self, room: Ref) -> Ref:
        return room.view(self.head.shape, (prod(room.shape[1:]), 1))


def reduces_in_epilogue(p: Builder, head: Head) -> bool:
    return not p.on_host and loaders.has_tma(p) and head.x.dtype.itemsize == 2


def bytes_for_token(p: Builder, head: Head, keeps: bool) -> int:
    """Of the workspace that `find` takes, and then `Kept.room`."""
    classes, dtype = head.w.shape[0], head.x.dtype
    if reduces_in_epilogue(p, head):
        return ceil_div(classes, _WIDTH) * (3 * float32.itemsize + keeps * _WIDTH * dtype.itemsize)
    return classes * (dtype.wide.itemsize + keeps * dtype.itemsize)


def wide_sums(p: Builder, head: Head) -> Ref:
    """x @ w.mT, not rounded to 16 bits."""
    sums = p.empty(head.shape, head.x.dtype.wide)
    p.ops.addmm(sums, head.x, head.w.mT, sums.dtype, beta=0, out=sums)
    return sums


def find(
    p: Builder, head: Head, scaling: Scaling, classes: Ref | None, found: Statistics, keeps: bool
) -> Kept | None:
    """Writes what is `found`, and gives the logits if it `keeps` them. Classes may be negative."""
    if reduces_in_epilogue(p, head):
        return _of_tiles(p, head, scaling, classes, found, keeps)
    kept, fault = Kept(head, scaling, wide_sums(p, head)), p.bad_index("target")
    line, values = kept.read_as("z")
    values["t"] = classes and Exact(kept.by_token(classes))
    values |= {"row": Table(kept.stored, 1, fault), "biases": head.b and Table(head.b, 0, fault)}
    along(p, line + _OF_ROWS, [1], [*map(kept.by_token, found)], **values)
    return kept if keeps else None


def _of_tiles(
    p: Builder, head: Head, scaling: Scaling, classes: Ref | None, found: Statistics, keeps: bool
) -> Kept | None:
    (tokens, columns), (x, w, bias) = head.shape, head[:3]
    tiles, down = ceil_div(columns, _WIDTH), 2 if tokens >= _CLUSTERED_ROWS else 1
    tiling = _TILING._replace(cluster=(down, 1))
    scheduler = batch(tiling, 1, tokens, columns, x.shape[1])
    require_small(tokens, columns, x.shape[1], scheduler.clusters)
    gaps = p.empty((tokens, tiles, _WIDTH), float16) if keeps else None
    parts = p.empty((3, tiles, tokens), float32)

    flags = ", ".join(str(int(flag)) for flag in (bias is not None, keeps))
    numbers = (f32(number or 0) for number in scaling)
    argument = struct(bias and p.dense(bias), classes, found.picked, parts, gaps, *numbers)
    operand = Part(f"tile::SoftmaxStatistics<{x.dtype.ctype}, {flags}>", argument)
    inner, outer = (name if number else None for name, number in scaling._asdict().items())
    logit = "sums inner outer", f"narrow = True; scaled_logit(sums, {inner}, {outer})"
    mainloop = dense_mainloop(
        mma(p, x.dtype, tiling.rows, _WIDTH),
        loaders.loader(p, x, tiling.height, loaders.is_mn_major(x)),
        loaders.loader(p, w, _WIDTH, loaders.is_mn_major(w), down),
    )
    finish = Finish(functions(float32, logit=logit), "void", [operand])
    launch(p, _KERNEL, tiling, mainloop, scheduler, finish)

    peaks, totals, weighted = (parts.select(0, k) for k in range(3))
    outputs = [ref and ref.unsqueeze(0) for ref in found[:3]]
    along(p, _OF_TILES, [0], outputs, peaks=peaks, totals=totals, weighted=weighted)
    return Kept(head, scaling, gaps, peaks.mT.unsqueeze(2)) if gaps else None
