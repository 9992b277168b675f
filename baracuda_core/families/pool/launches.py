"""Plans the pooling kernels. Tensors are [batch, channel, *spatial], and written ones are dense."""

from collections.abc import Sequence
from math import prod

from baracuda_core.backends import layout
from baracuda_core.backends.arguments import Packed, number, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import VECTOR_BYTES
from baracuda_core.families.pool.job import Job
from baracuda_core.families.pool.windows import MAX_PACK, SAMPLE_LIMIT, Axis, simplified
from baracuda_core.schedules.formulas import functions

_SOURCE = "pool/pool.cu"
_THREADS = 256
_MAX_UNROLLED_TAPS = 64
_MAX_ROW_BYTES = 96  # that a thread holds of one row
_WORTH_COMPILING = 1024  # elements for each processor; below it, all windows share one kernel


class _Launch:
    """What both directions share: the index type, the windows, and the grid over `written`."""

    def __init__(
        self, p: Builder, job: Job, read: Ref, written: Ref, channels_last: bool, forward: bool
    ) -> None:
        self.p, self.job, self.read, self.written = p, job, read, written
        self.channels_last = channels_last
        self.axes = [simplified(axis) for axis in reversed(job.axes)]
        large = max(read.size, written.size) >= p.gpu.processors * _WORTH_COMPILING
        # Only the forward kernel loops over a window's taps.
        self.known = large and (
            not forward or prod(axis.longest for axis in self.axes) <= _MAX_UNROLLED_TAPS
        )
        self.bounded = self.known and forward and not channels_last
        # Taps reach into the padding, and adaptive and fractional windows multiply sizes.
        padded = [a.inputs + a.kernel * a.dilation + MAX_PACK * a.stride for a in self.axes]
        reaches = [
            layout.index_type(read.shape, [read.strides]),
            layout.index_type([written.size]),
            layout.index_type([prod(padded) + abs(job.divisor)]),
            *(layout.index_type(a[1:3]) for a in self.axes if a.kind == "adaptive"),
            *(
                layout.index_type([a.inputs, 2 * SAMPLE_LIMIT])
                for a in self.axes
                if a.kind == "fractional"
            ),
        ]
        self.index = "i64" if "i64" in reaches else "i32"
        self.widest = min(VECTOR_BYTES // written.dtype.itemsize, MAX_PACK)

    def numbers(self, *values: int) -> Packed:
        return layout.index_array(self.index, values)

    def _window(self, axis: Axis, samples: Ref | None) -> tuple[str, Packed]:
        index, sizes = self.index, (axis.inputs, axis.outputs)
        if axis.kind == "adaptive":
            divisors = layout.shape_argument(index, sizes)
            return f"Adaptive<{index}, {axis.longest * self.bounded}>", struct(
                self.numbers(*sizes), divisors
            )
        if axis.kind == "fractional":
            wide = self.written.dtype.wide
            steps = self.numbers(*(samples.strides[::-1] if samples else (0, 0)))
            members = self.numbers(*sizes, axis.kernel), number(axis.pitch, wide), samples, steps
            return f"Fractional<{index}, {wide.ctype}>", struct(*members)
        compiled = self.known and max(axis[3:]) < 2**15
        types = (f"Known<{index}, {value}>" if compiled else index for value in axis[3:])
        return f"Sliding<{index}, {', '.join(types)}>", self.numbers(*axis[1:])

    def add(
        self,
        name: str,
        prelude: str,
        vec: int,
        samples: Sequence[Ref | None],
        *arguments: Ref | Packed | None,
    ) -> None:
        """`name` has {grid} and {windows} in it."""
        batch, channels, *spatial = self.written.shape
        sizes = [*reversed(spatial), batch]
        sizes.insert(0 if self.channels_last else -1, channels)
        flags = f"{self.channels_last}, {vec}, {sizes[0] % vec == 0}".lower()
        sizes[0] = ceil_div(sizes[0], vec)
        strides = (
            self.numbers(*(s * (n > 1) for n, s in zip(ref.shape[::-1], ref.strides[::-1])))
            for ref in (self.read, self.written)
        )
        types, windows = zip(*map(self._window, self.axes, reversed(samples)))
        grid = f"Grid<{self.index}, {len(spatial)}, {flags}>"
        self.p.launch(
            Kernel(_SOURCE, name.format(grid=grid, windows=", ".join(types)), prelude),
            ceil_div(prod(sizes), _THREADS),
            _THREADS,
            struct(layout.shape_argument(self.index, sizes), *strides),
            *arguments,
            self.numbers(*reversed(self.job.margins), self.job.divisor),
            *windows,
        )


def _row_packs(launch: _Launch) -> tuple[int, int]:
    """How many neighbours along a row a thread pools, and the pack in which it reads the row."""
    axis, itemsize = launch.axes[0], launch.read.dtype.itemsize
    if not launch.known or axis.kind != "sliding":
        return 1, 0
    vec = max(launch.widest // 2, 2)
    reach = (vec - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1
    if reach * itemsize > _MAX_ROW_BYTES:
        return 1, 0
    limit = layout.aligned_width(launch.widest, vec * axis.stride)
    return vec, layout.pack_along(launch.read, -1, limit)


def forward(
    p: Builder,
    job: Job,
    channels_last: bool,
    input: Ref,
    samples: Sequence[Ref | None],
    output: Ref,
    indices: Ref | None,
    taken: Ref | None,
) -> None:
    launch, wide = _Launch(p, job, input, output, channels_last, True), input.dtype.wide
    if channels_last:  # fractional windows differ between channels
        vec, load = 1 if any(samples) else layout.pack_along(input, 1, launch.widest), 0
    else:
        vec, load = _row_packs(launch)
    kind = "kMaxAndPosition" if indices or taken else "kMax" if job.maximum else "kMean"
    types = f"{input.dtype.ctype}, {taken.dtype.ctype if taken else 'u8'}"
    launch.add(
        f"pool<Formula, {kind}, {{grid}}, {load}, {types}, {{windows}}>",
        functions(wide, apply=("x p", job.term), finish=("value p", job.finish)),
        vec,
        samples,
        *(input, output, indices, taken, number(job.padding_value, wide), number(job.order, wide)),
    )


def backward(
    p: Builder, job: Job, channels_last: bool, grad: Ref, taken: Ref | None, output: Ref
) -> None:
    """`grad` and `taken` have the same strides."""
    launch = _Launch(p, job, grad, output, channels_last, False)
    if channels_last:
        vec = min(layout.pack_along(ref, 1, launch.widest) for ref in (grad, taken or grad))
    else:
        # A pack that ends a row short costs scalar stores, but shares its windows all the same.
        vec = max(layout.pack_along(output, -1, launch.widest), 2) if launch.known else 1
    kind, low_bits = ("kMax", taken.dtype.ctype) if taken else ("kMean", "u8")
    name = f"pool_backward<{kind}, {{grid}}, {grad.dtype.ctype}, {low_bits}, {{windows}}>"
    launch.add(name, "", vec, [None] * len(job.axes), grad, taken, output)
