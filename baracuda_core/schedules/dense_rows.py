"""A reduction that the row schedule cannot read in place: its terms are first written as rows."""

from collections.abc import Callable, Sequence

from baracuda_core.backends.builder import Builder
from baracuda_core.base import geometry
from baracuda_core.ir import nodes
from baracuda_core.ir.loops import Loop
from baracuda_core.ir.operands import Input


def schedule(p: Builder, loop: Loop) -> Callable[[], Sequence[Loop]] | None:
    if any(x.op != "reduce" for x in loop.results) or any(map(loop.summed, loop.targets)):
        return None
    term = loop.results[0].args[0]
    if any(x.args[0] is not term for x in loop.results) or any(nodes.passes((term,)).values()):
        return None

    def plan() -> Sequence[Loop]:
        kept = [d for d in range(len(loop.shape)) if d not in loop.row]
        strides = geometry.strides_in_order(loop.shape, [*kept, *loop.row])
        terms = p.empty(loop.shape, term.dtype, strides)
        results = tuple(nodes.rebuilt(x, [nodes.operand(0, term.dtype)]) for x in loop.results)
        return (
            Loop.of(loop.shape, (), loop.operands, [terms], (term,)),
            loop._replace(operands=[Input(terms, term.dtype)], results=results),
        )

    return plan
