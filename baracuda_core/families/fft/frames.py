"""A signal's overlapping frames under a window, and the sum of such frames. Each is one pass."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families.shape.padding import pad_axis
from baracuda_core.ir.operands import Exact, Position, Table
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.formulas import elementwise, reduce

# Piece j of frame i, each one hop long, falls on piece i + j of the signal.
_TERM = """frame = piece - j; tap = j * hop + offset
x[frame * taps + tap] * w[tap] if 0 <= frame < count and tap < taps else 0"""


def infer_frames(signal: Spec, window: Spec, hop: int) -> Spec:
    (batch, length), taps = signal.shape, window.size
    dtype = dtypes.promote_types(signal.dtype, window.dtype)
    return Spec((batch, (length - taps) // hop + 1, taps), dtype)


def plan_frames(p: Builder, signal: Ref, window: Ref, hop: int, output: Ref) -> None:
    between, step = signal.strides
    frames = signal.view(output.shape, (between, hop * step, step))
    elementwise(p, "x * w", output, x=frames, w=window)


def infer_sum(frames: Spec, window: Spec, hop: int) -> Spec:
    batch, count, taps = frames.shape
    dtype = dtypes.promote_types(frames.dtype, window.dtype)
    return Spec((batch, (count - 1 + ceil_div(taps, hop)) * hop), dtype)


def plan_sum(p: Builder, frames: Ref, window: Ref, hop: int, output: Ref) -> None:
    (batch, count, taps), never = frames.shape, p.bad_index("frames")
    shape = batch, output.shape[1] // hop, ceil_div(taps, hop), hop
    # The first operand decides which axis neighbouring threads run along.
    values = {name: Position(shape, d) for name, d in (("offset", 3), ("piece", 1), ("j", 2))}
    sizes = {"hop": Exact(hop), "taps": Exact(taps), "count": Exact(count)}
    x, w = Table(frames.reshape(batch, 1, 1, count * taps), -1, never), Table(window, 0, never)
    reduce(p, SUM, _TERM, [2], output, **values, **sizes, x=x, w=w)


def _window_gradient(ops: Ops, signal: Value, frames: Value, hop: int) -> Any:
    return ops.sum(ops.unfold_copy(signal, 1, frames.shape[2], hop) * frames, (0, 1))


def frames_gradient(
    ops: Ops, needs: set[str], grad: Value, signal: Value, window: Value, hop: int
) -> dict[str, Any]:
    found = {}
    if "signal" in needs:
        sums = ops.overlap_add(grad, window.conj(), hop)
        found["signal"] = fitted(ops, sums, 0, signal.shape[1])
    if "window" in needs:
        found["window"] = _window_gradient(ops, signal.conj(), grad, hop)
    return found


def sum_gradient(
    ops: Ops, needs: set[str], grad: Value, frames: Value, window: Value, hop: int
) -> dict[str, Any]:
    found = {}
    if "frames" in needs:
        found["frames"] = ops.windowed_frames(grad, window.conj(), hop)
    if "window" in needs:
        found["window"] = _window_gradient(ops, grad, frames.conj(), hop)
    return found


def fitted(ops: Ops, signal: Value, start: int, length: int) -> Value:
    """So many samples from `start` on, with zeros past the signal's end."""
    kept = min(length, signal.shape[1] - start)
    return pad_axis(ops, signal.narrow(1, start, kept), 1, 0, length - kept)
