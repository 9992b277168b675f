"""A transform of any rank and layout, as library calls on up to three axes and copies between."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from math import prod

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import geometry
from baracuda_core.base.dtypes import DType
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import VECTOR_BYTES, Spec
from baracuda_core.families.fft.batch import MAX_RANK, Batch, side_of
from baracuda_core.schedules.formulas import elementwise

Engine = Callable[[Builder, Batch, Ref, Ref, bool], None]


def signal_order(input: Spec, axes: Shape, onesided: bool) -> Shape:
    """The transformed axes as they lie in memory, slowest first, but a halved one last."""
    free = axes[:-1] if onesided else axes
    ordered = [d for d in geometry.memory_order(input.shape, input.strides) if d in free]
    return (*ordered, *axes[len(free) :])


def _order(like: Spec, axes: Shape) -> list[int]:
    return [*(d for d in geometry.memory_order(like.shape, like.strides) if d not in axes), *axes]


def signal_strides(shape: Shape, like: Spec, axes: Shape) -> Shape:
    """Those that the library writes: dense signals, in the order in which `like` has them."""
    return geometry.strides_in_order(shape, _order(like, axes))


def _reversed(ref: Ref, axis: int) -> Ref:
    last = ref.narrow(axis, ref.shape[axis] - 1, 1)
    return last.view(ref.shape, geometry.replaced(ref.strides, axis, -ref.strides[axis]))


def _mirrored(target: Ref, source: Ref, axes: Sequence[int]) -> Iterator[tuple[Ref, Ref]]:
    """Pairs of views in which frequency k of the target faces -k of the source, along all axes."""
    for nonzero in product((False, True), repeat=len(axes)):
        a, b = target, source
        for d, rest in zip(axes, nonzero):
            run = (1, target.shape[d] - 1) if rest else (0, 1)
            a, b = a.narrow(d, *run), _reversed(b.narrow(d, *run), d)
        yield a, b


class Passes:
    """`scale` is applied by the first copy that is needed anyway, or else by a last step."""

    def __init__(self, p: Builder, engine: Engine, axes: Shape, scale: float) -> None:
        self.p, self.engine, self.axes, self.scale = p, engine, axes, scale
        # The first holds the fastest axis, which is the halved one if there is such.
        self.groups = [axes[max(end - MAX_RANK, 0) : end] for end in range(len(axes), 0, -MAX_RANK)]

    def complex(self, output: Ref, input: Ref, inverse: bool) -> None:
        x = self._complex(input, output.shape, output.dtype, self.groups, inverse, output)
        self._finish(output, x)

    def from_real(self, output: Ref, input: Ref, shape: Shape, inverse: bool) -> None:
        """The library goes only forward from real. The inverse is the conjugate."""
        self._finish(output, self._half_spectrum(input, shape, output), inverse)

    def whole_from_real(self, output: Ref, input: Ref, inverse: bool) -> None:
        """Half is computed, and the rest is its mirror image. The inverse is the conjugate."""
        *others, axis = self.axes
        half = self._half_spectrum(input, output.shape, None)
        kept, rest = half.shape[axis], output.shape[axis] - half.shape[axis]
        self._write(output.narrow(axis, 0, kept), half, inverse)
        images = _reversed(half.narrow(axis, 1, rest), axis)
        for target, source in _mirrored(output.narrow(axis, kept, rest), images, others):
            self._write(target, source, not inverse)

    def to_real(self, output: Ref, input: Ref, shape: Shape, inverse: bool) -> None:
        """The library goes only backward to real. Forward is that of the conjugate."""
        (axes, *others), dtype = self.groups, output.dtype.complex
        halved = self._halved(shape)
        x = self._complex(input, halved, dtype, others, inverse, None)
        # A copy, since the library overwrites it.
        spectrum = self._stage(self._room(halved, dtype, x, axes), x, not inverse)
        self._make_hermitian(spectrum, axes, shape[axes[-1]])
        y = self._room(shape, output.dtype, spectrum, axes, output)
        self._finish(output, self._execute(y, spectrum, axes, True))

    def _halved(self, shape: Shape) -> Shape:
        return geometry.replaced(shape, self.axes[-1], shape[self.axes[-1]] // 2 + 1)

    def _half_spectrum(self, input: Ref, shape: Shape, output: Ref | None) -> Ref:
        (axes, *others), dtype = self.groups, input.dtype.complex
        x = self._readable(input, shape, dtype.real, axes)
        x = x or self._stage(self._room(shape, dtype.real, input, axes), input)
        y = self._room(self._halved(shape), dtype, x, axes, None if others else output)
        return self._complex(self._execute(y, x, axes, False), y.shape, dtype, others, False, None)

    def _complex(
        self,
        x: Ref,
        shape: Shape,
        dtype: DType,
        groups: list[Shape],
        inverse: bool,
        output: Ref | None,
    ) -> Ref:
        for axes in groups:
            y = self._room(shape, dtype, x, axes, output if axes is groups[-1] else None)
            x = self._readable(x, shape, dtype, axes) or self._stage(y, x)
            x = self._execute(y, x, axes, inverse)
        return x

    def _room(
        self, shape: Shape, dtype: DType, like: Ref, axes: Shape, output: Ref | None = None
    ) -> Ref:
        """Dense signals: the op's output if that is so, and else workspace."""
        strides = signal_strides(shape, like, axes)
        if output and output.align == VECTOR_BYTES and output.has_strides(strides):
            return output
        return self.p.empty(shape, dtype, strides)

    def _readable(self, x: Ref, shape: Shape, dtype: DType, axes: Shape) -> Ref | None:
        """`x` cut to `shape`, if the library can read that where it lies."""
        if x.dtype is not dtype or any(has < needs for has, needs in zip(x.shape, shape)):
            return None
        x = x.view(shape, x.strides)
        return x if side_of(x.permute(*_order(x, axes)), len(axes)) else None

    def _stage(self, target: Ref, x: Ref, conjugate: bool = False) -> Ref:
        """Copies `x`, cut or padded with zeros."""
        inside = target
        for d, size in enumerate(x.shape):
            if size < target.shape[d]:
                elementwise(self.p, "cast(0)", inside.narrow(d, size, target.shape[d] - size))
                inside = inside.narrow(d, 0, size)
        self._write(inside, x.view(inside.shape, x.strides), conjugate)
        self.scale = 1
        return target

    def _make_hermitian(self, spectrum: Ref, axes: Shape, length: int) -> None:
        """The planes at frequency 0 and length / 2 of the halved axis are their own mirror images.
        cuFFT's result is undefined unless they are conjugates of those, so they are made so."""
        *others, axis = axes
        planes = spectrum.view(
            geometry.replaced(spectrum.shape, axis, 2 - length % 2),
            geometry.replaced(spectrum.strides, axis, spectrum.strides[axis] * (length // 2)),
        )
        before = self.p.copy(self.p.empty_like(planes), planes) if others else planes
        for target, image in _mirrored(planes, before, others):
            elementwise(self.p, "(x + conj(image)) * 0.5", target, x=target, image=image)

    def _execute(self, y: Ref, x: Ref, axes: Shape, inverse: bool) -> Ref:
        order = _order(y, axes)
        source, target = (side_of(ref.permute(*order), len(axes)) for ref in (x, y))
        assert source and target
        whole = y if x.dtype.kind == "complex" else x
        lengths = tuple(whole.shape[d] for d in axes)
        batch = Batch(lengths, whole.size // prod(lengths), source, target)
        self.engine(self.p, batch, y, x, inverse)
        return y

    def _write(self, target: Ref, x: Ref, conjugate: bool = False) -> None:
        value = "conj(x)" if conjugate else "x"
        formula = value if self.scale == 1 else f"{value} * real(scale)"
        elementwise(self.p, formula, target, target.dtype, x=x, scale=self.scale)

    def _finish(self, output: Ref, y: Ref, conjugate: bool = False) -> None:
        if y is not output or self.scale != 1 or conjugate:
            self._write(output, y, conjugate)
