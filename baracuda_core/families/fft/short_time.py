"""stft and istft."""

from typing import Any

from baracuda_core.base import dtypes, geometry
from baracuda_core.base.errors import require
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.fft.frames import fitted
from baracuda_core.families.shape import padding, remap
from baracuda_core.families.shape.padding import pad_axis

_UNCOVERED = "'window' leaves a sample uncovered; use a shorter 'hop_length', or 'center=True'"
_NORMALISED = f"invalid({_UNCOVERED!r}) if abs(envelope) < 1e-11 else x / envelope"


def _framing(arguments: dict[str, Any]) -> tuple[int, int]:
    """The hop, and the window's own length."""
    n_fft, hop, taps = (arguments[name] for name in ("n_fft", "hop_length", "win_length"))
    hop, taps = n_fft // 4 if hop is None else hop, n_fft if taps is None else taps
    checks.positive(n_fft=n_fft, hop_length=hop)
    checks.within(1, n_fft, win_length=taps)
    checks.shape((taps,), window=arguments["window"])
    return hop, taps


def _margins(n_fft: int, taps: int) -> tuple[int, int]:
    return (n_fft - taps) // 2, (n_fft - taps + 1) // 2


def _centred(ops: Ops, window: Value | None, input: Value, n_fft: int, taps: int) -> Value:
    window = window or ops.ones(taps, dtype=input.dtype.real, device=input.device)
    return pad_axis(ops, window, 0, *_margins(n_fft, taps))


def infer_stft(
    input: Spec,
    n_fft: int,
    window: Spec | None,
    center: bool,
    pad_mode: str,
    onesided: bool | None,
    return_complex: bool | None,
    align_to_window: bool | None,
    arguments: dict[str, Any],
) -> Spec:
    """As in PyTorch, each frame's spectrum is dense."""
    checks.axes("samples", "batch, samples", input=input)
    (hop, taps), (*batch, length) = _framing(arguments), input.shape
    dtype = dtypes.promote_types(input.dtype, (window or input).dtype)
    real = dtype.kind != "complex"
    require(return_complex is not None or not real, "a real 'input' needs 'return_complex=True'")
    require(real or not onesided, "'onesided' needs a real 'input' and a real 'window'")
    require(not center or align_to_window is None, "'align_to_window' needs 'center=False'")
    if center:
        checks.one_of(remap.MODES, pad_mode=pad_mode)
        length = padding.infer(input, (n_fft // 2,) * 2, pad_mode, None).shape[-1]
    checks.within(1, length, n_fft=n_fft)
    count = (length - (taps if align_to_window else n_fft)) // hop + 1
    frequencies = n_fft // 2 + 1 if real and onesided is not False else n_fft
    parts = (2,) if return_complex is False else ()
    shape, order = (*batch, frequencies, count, *parts), [*range(input.ndim + 1 + len(parts))]
    order.insert(len(batch), order.pop(len(batch) + 1))
    dtype = dtype.real if parts else dtype.complex
    return Spec(shape, dtype, geometry.strides_in_order(shape, order))


def stft(
    ops: Ops,
    input: Value,
    n_fft: int,
    window: Value | None,
    center: bool,
    pad_mode: str,
    normalized: bool,
    onesided: bool | None,
    return_complex: bool | None,
    align_to_window: bool | None,
    arguments: dict[str, Any],
) -> Any:
    hop, taps = _framing(arguments)
    signal = input.unsqueeze(0) if input.ndim == 1 else input
    if center:
        signal = ops.pad(signal, (n_fft // 2,) * 2, pad_mode)
    elif align_to_window:
        signal = pad_axis(ops, signal, 1, *_margins(n_fft, taps))
    frames = ops.windowed_frames(signal, _centred(ops, window, input, n_fft, taps), hop)
    halved = frames.dtype.kind != "complex" and onesided is not False
    spectra = (ops.fft_rfft if halved else ops.fft_fft)(
        frames, norm="ortho" if normalized else None
    )
    spectra = spectra.mT.squeeze(0) if input.ndim == 1 else spectra.mT
    return ops.view_as_real(spectra) if return_complex is False else spectra


def istft(
    ops: Ops,
    input: Value,
    n_fft: int,
    center: bool,
    normalized: bool,
    onesided: bool | None,
    length: int | None,
    return_complex: bool,
    arguments: dict[str, Any],
) -> Any:
    checks.axes("frequencies, frames", "batch, frequencies, frames", input=input)
    hop, taps = _framing(arguments)
    window = _centred(ops, arguments["window"], input, n_fft, taps)
    checks.within(1, taps, hop_length=hop)
    checks.at_least(0, length=length)
    frequencies, count = input.shape[-2:]
    require(count != 0, "'input' has no frames")
    onesided = frequencies != n_fft if onesided is None else onesided
    checks.shape((..., n_fft // 2 + 1 if onesided else n_fft, "frames"), input=input)
    require(not (return_complex and onesided), "'return_complex' needs all n_fft frequencies")
    require(
        return_complex or window.dtype.kind != "complex",
        "a complex 'window' needs 'return_complex=True'",
    )
    spectra = (input.unsqueeze(0) if input.ndim == 2 else input).mT
    transform = ops.fft_ifft if return_complex else ops.fft_irfft
    frames = transform(spectra, n_fft, norm="ortho" if normalized else None)
    start = n_fft // 2 if center else 0
    covered = n_fft + hop * (count - 1) - start
    length = covered - start if length is None else length
    x, envelope = (
        ops.overlap_add(terms, window, hop).narrow(1, start, min(length, covered))
        for terms in (frames, window.broadcast_to((1, count, n_fft)))
    )
    signal = fitted(ops, ops.map(_NORMALISED, x.dtype, x=x, envelope=envelope), 0, length)
    return signal.squeeze(0) if input.ndim == 2 else signal
