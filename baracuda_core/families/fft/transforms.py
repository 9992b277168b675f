"""The transforms: their arguments, their results and their gradients.

Traits: `inverse`, and the side that is `real`, if the other holds half of the last axis.
"""

from collections.abc import Mapping
from math import prod
from typing import Any, Literal

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import geometry
from baracuda_core.base.errors import ArgumentValueError, require
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Sku
from baracuda_core.families import checks
from baracuda_core.families.fft import cufft, host
from baracuda_core.families.fft.passes import Passes, signal_order, signal_strides

Side = Literal["input", "output"] | None

# The norm under which the opposite transform is this one's adjoint.
_ADJOINT = {None: "forward", "backward": "forward", "forward": "backward", "ortho": "ortho"}


def _signal(real: Side, input: Spec, arguments: Mapping[str, Any]) -> tuple[Shape, Shape]:
    """The transformed axes, and the signal's length along each."""
    dim, name = arguments["dim"], "n" if "n" in arguments else "s"
    sizes = arguments[name]
    if name == "n":
        dim, sizes = (dim,), None if sizes is None else (sizes,)
    elif dim is None:
        require(len(sizes or ()) <= input.ndim, "'s' has more entries than 'input' has axes")
        dim = tuple(range(0 if sizes is None else input.ndim - len(sizes), input.ndim))
    require(input.ndim or not dim, "'input' is 0-d, and has no axis to transform")
    require(sizes is None or len(sizes) == len(dim), "'s' needs one entry for each of 'dim'")
    require(dim or not real, "'dim' must name at least one axis")
    axes = geometry.axes(dim, input.ndim)
    lengths = [input.shape[d] for d in axes]
    if real == "output":
        lengths[-1] = 2 * (lengths[-1] - 1)
    for k, size in enumerate(sizes or ()):
        lengths[k] = lengths[k] if size == -1 and name == "s" else size
    if any(length < 1 for length in lengths):
        raise ArgumentValueError(
            f"'{name}', or else the input's shape, gives {tuple(lengths)} points; use at least 1"
        )
    return axes, tuple(lengths)


def _resized(shape: Shape, axes: Shape, lengths: Shape) -> Shape:
    return tuple(dict(zip(axes, lengths)).get(d, size) for d, size in enumerate(shape))


def infer(input: Spec, norm: str | None, arguments: dict[str, Any], *, real: Side = None) -> Spec:
    checks.one_of(_ADJOINT, norm=norm)
    axes, lengths = _signal(real, input, arguments)
    dtype = input.dtype.complex
    if real == "output":
        dtype = dtype.real
    elif real:
        lengths = (*lengths[:-1], lengths[-1] // 2 + 1)
    shape = _resized(input.shape, axes, lengths)
    return Spec(shape, dtype, signal_strides(shape, input, signal_order(input, axes, bool(real))))


def plan(
    p: Builder,
    sku: Sku,
    input: Ref,
    norm: str | None,
    arguments: dict[str, Any],
    output: Ref,
    *,
    inverse: bool,
    real: Side = None,
) -> None:
    axes, lengths = _signal(real, input, arguments)
    power = 0.5 if norm == "ortho" else (norm == "forward") != inverse
    engine = cufft.execute if sku.backend == "cufft" else host.execute
    passes = Passes(p, engine, signal_order(input, axes, bool(real)), prod(lengths) ** -power)
    shape = _resized(input.shape, axes, lengths)
    if real:
        (passes.to_real if real == "output" else passes.from_real)(output, input, shape, inverse)
    elif input.dtype.kind == "complex" or not axes:
        passes.complex(output, input, inverse)
    else:
        passes.whole_from_real(output, input, inverse)


def _multiplicities(ops: Ops, spectrum: Value, axis: int, length: int) -> Any:
    """How many frequencies of the whole spectrum each of the one-sided stands for."""
    paired = (length - 1) // 2
    twos = ops.full((paired,), 2, dtype=spectrum.dtype.real, device=spectrum.device)
    counts = ops.pad(twos, (1, length // 2 - paired), value=1)
    return counts.reshape(counts.size, *[1] * (spectrum.ndim - 1 - axis))


def gradient(
    ops: Ops,
    grad: Value,
    input_spec: Spec,
    norm: str | None,
    s: Any = None,
    n: Any = None,
    dim: Any = None,
    *,
    inverse: bool,
    real: Side = None,
) -> Any:
    axes, lengths = _signal(
        real, input_spec, {"n": n, "dim": dim} if type(dim) is int else {"s": s, "dim": dim}
    )
    options = lengths, axes, _ADJOINT[norm]
    if not real:
        whole = (ops.fft_fftn if inverse else ops.fft_ifftn)(grad, *options)
    elif real == "output":
        whole = (ops.fft_rfftn if inverse else ops.fft_ihfftn)(grad, *options)
        whole = whole * _multiplicities(ops, whole, axes[-1], lengths[-1])
    else:
        shares = grad / _multiplicities(ops, grad, axes[-1], lengths[-1])
        whole = (ops.fft_hfftn if inverse else ops.fft_irfftn)(shares, *options)
    missing = [had - has for had, has in zip(input_spec.shape, whole.shape)]
    if all(count == 0 for count in missing):
        return whole
    return ops.pad(whole, [side for count in missing[::-1] for side in (0, count)])
