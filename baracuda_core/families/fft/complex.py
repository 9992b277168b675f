"""fft_fft and fft_ifft."""

from typing import Any

from baracuda_core import geometry
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.errors import ArgumentValueError, require
from baracuda_core.families.fft import cufft
from baracuda_core.families.map import elementwise
from baracuda_core.formula.functions import Array
from baracuda_core.spec import Spec
from baracuda_core.value import Ops, Value

# The norm under which the opposite transform is this one's adjoint.
_ADJOINT = {None: "forward", "backward": "forward", "forward": "backward", "ortho": "ortho"}


def infer(input: Spec, n: int | None, dim: int, norm: str | None) -> Spec:
    require(input.ndim, "'input' is 0-d, and has no axis to transform")
    if norm not in _ADJOINT:
        raise ArgumentValueError(f"'norm' is {norm!r}; use 'backward', 'forward' or 'ortho'")
    axis = geometry.axis(dim, input.ndim)
    length = input.shape[axis] if n is None else n
    require(length >= 1, "'n', or the length of the axis, must be at least 1")
    shape = geometry.replaced(input.shape, axis, length)
    order = [*(d for d in range(input.ndim) if d != axis), axis]
    return Spec(shape, input.dtype.complex, geometry.strides_in_order(shape, order))


def on_host(op: Any, input: Array, n: int | None, dim: int, norm: str | None, specs: Any) -> Any:
    import scipy.fft

    transform = scipy.fft.ifft if op.traits["inverse"] else scipy.fft.fft
    return transform(input.astype(specs[0].dtype.numpy), n, dim, norm)


def plan(p: Builder, op: Any, input: Ref, dim: int, norm: str | None, output: Ref) -> None:
    x, y = input.movedim(dim, -1), output.movedim(dim, -1)
    length, inverse = y.shape[-1], op.traits["inverse"]
    if x.shape[-1] < length:
        padded = p.zeros(y.shape, y.dtype)
        p.copy(padded.narrow(-1, 0, x.shape[-1]), x)
        x = padded
    cufft.transform(
        p, y, p.dense(x.narrow(-1, 0, length), y.dtype), cufft.INVERSE if inverse else cufft.FORWARD
    )
    power = 0.5 if norm == "ortho" else (norm == "forward") != inverse
    if power:
        elementwise(p, "y * scale", y, y=y, scale=length**-power)


def gradient(ops: Ops, op: Any, grad: Value, input_spec: Spec, dim: int, norm: str | None) -> Any:
    opposite = ops.fft_fft if op.traits["inverse"] else ops.fft_ifft
    whole, axis = opposite(grad, None, dim, _ADJOINT[norm]), dim % grad.ndim
    missing = input_spec.shape[axis] - whole.shape[axis]
    if missing <= 0:
        return whole.narrow(axis, 0, input_spec.shape[axis])
    shape = geometry.replaced(whole.shape, axis, missing)
    return ops.cat([whole, ops.full(shape, 0, dtype=whole.dtype, device=whole.device)], axis)
