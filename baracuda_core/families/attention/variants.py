"""A problem's variants, as the nodes that the kernels, the host and second derivatives evaluate."""

from typing import Any, NamedTuple

from baracuda_core.base.dtypes import DType, bool_, int32
from baracuda_core.families.attention.problem import Problem
from baracuda_core.ir import nodes
from baracuda_core.ir.formula import Reader
from baracuda_core.ir.nodes import TRUE, Node
from baracuda_core.schedules.attention.mods import FIRST, PAIR

_VARIANTS = """
score = score if cap is None else cap * tanh(score / cap)
score = score if slopes is None else fma(-slopes, cast(abs(i + shift - j)), score)
score = score if added is None else score + added
score, seen if flags is None else seen & flags"""


class Variant(NamedTuple):
    """Operand FIRST + k is values[k]: a number, a tensor that broadcasts over the pairs, or one
    whose elements are read. `sides` has the k, or None, of each of `Problem.sides`."""

    score: Node
    mask: Node
    values: list[Any]
    sides: list[int | None]


def variant_of(problem: Problem) -> Variant:
    options, mask, wide = problem.options, problem.mask, problem.query.dtype.wide
    score, seen = nodes.read(options.mods) if options.mods else (nodes.operand(0, wide), TRUE)
    values = [*problem.captured, *options.integers]

    def read(value: Any, dtype: DType = wide) -> Any:
        if value is None:
            return None
        values.append(value)
        return nodes.operand(FIRST + len(values) - 1, dtype)

    scope: dict[str, Any] = {**PAIR, "score": score, "seen": seen, "added": None, "flags": None}
    scope["cap"] = read(options.softcap or None)
    scope["slopes"] = read(problem.slopes and problem.slopes.unsqueeze(-1).unsqueeze(-1))
    if options.tile:
        sizes = dict(zip(("height", "width"), (read(n, int32) for n in options.tile)))
        at = Reader(PAIR | sizes, wide).results("b, h, i // height, j // width")
        scope["flags"] = nodes.element(read(mask.broadcast_to(problem.mask_shape()), bool_), at)
    elif mask and mask.dtype is bool_:
        scope["flags"] = read(mask, bool_)
    else:
        scope["added"] = read(mask)
    score, seen = Reader(scope, wide).results(_VARIANTS)
    sides = [x and x.value - FIRST for x in (scope["added"], scope["slopes"])]
    return Variant(score, seen, values, [*sides, *range(len(problem.captured))])
