"""The key that a random op draws from, and the op that advances a generator."""

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.errors import require
from baracuda_core.base.spec import Spec
from baracuda_core.ir.operands import Position
from baracuda_core.schedules.formulas import elementwise


def check_key(key: Spec | None) -> None:
    require(
        key is None or (key.shape == (4,) and key.dtype.itemsize == 4 and key.is_contiguous),
        "'generator' must be a bc.Generator, or a key of four 32-bit words",
    )


def infer_next(state: Spec) -> Spec:
    check_key(state)
    return state.like()


def plan_next(p: Builder, state: Ref, output: Ref) -> None:
    key, both = (ref.view((2,), dtype=dtypes.int64) for ref in (output, state))
    elementwise(p, "s, s + is_count", [key, both], s=both, is_count=Position((2,)))
