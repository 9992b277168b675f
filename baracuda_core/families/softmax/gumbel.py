"""gumbel_softmax."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families.random.keys import check_key
from baracuda_core.ir.loops import kept_shape
from baracuda_core.ir.operands import Exact, Position, RandomBits
from baracuda_core.ir.reducers import MAX
from baracuda_core.schedules.formulas import elementwise, reduce

# u is the middle of one of 2^23 equal cells: never 0 or 1, so the noise is finite.
_NOISY = f"u = (cast(bits >> 9) + 0.5) * {2.0**-23}; (x - log(-log(u))) / tau"


def infer(logits: Spec, dim: int, generator: Spec) -> tuple[Spec, Spec]:
    geometry.axis(dim, logits.ndim)
    check_key(generator)
    return Spec(logits.shape, logits.dtype), Spec(logits.shape, logits.dtype.wide)


def plan(
    p: Builder,
    logits: Ref,
    tau: Any,
    hard: bool,
    dim: int,
    generator: Ref,
    output: Ref,
    soft: Ref | None,
) -> None:
    wide, axis = logits.dtype.wide, geometry.axis(dim, logits.ndim)
    noisy, bits = p.empty(logits.shape, wide), RandomBits(generator, logits.shape)
    elementwise(p, _NOISY, noisy, wide, x=logits, bits=bits, tau=tau)
    if soft or not hard:
        soft = p.ops.softmax(noisy, dim, out=soft or (output if output.dtype is wide else None))
    if hard:
        winner = p.empty(kept_shape(logits.shape, [axis]), dtypes.int64)
        reduce(p, MAX, "x", [axis], [None, winner], x=noisy)
        at = Position(logits.shape, axis if logits.ndim else None)
        elementwise(p, "cast(at == winner)", output, wide, at=at, winner=Exact(winner))
    elif soft and soft is not output:
        p.copy(output, soft)


def gradient(
    ops: Ops, needs: set[str], grad: Value, soft: Value, tau: Any, dim: int, grad_soft: Any = None
) -> dict[str, Value]:
    """A hard sample takes the soft one's gradient: the straight-through estimator.

    tau's is -sum(dx * noisy), and as a row of dx sums to 0, log(soft) can stand for `noisy`.
    """
    grad = grad + grad_soft if grad_soft else grad
    dtype = soft.dtype if "tau" in needs else grad.dtype
    found = {
        "logits": ops.along("y * (g - sum(g * y)) / tau", [dim], dtype, g=grad, y=soft, tau=tau)
    }
    if "tau" in needs:
        found["tau"] = ops.map("0 if y == 0 else -dx * log(y)", dtype, dx=found["logits"], y=soft)
    return found
