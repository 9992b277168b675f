"""A loop cut into stages: the smallest loops, each one pointwise result or one reduction."""

from collections import Counter
from collections.abc import Callable

from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import DType
from baracuda_core.base.geometry import Shape
from baracuda_core.ir import nodes
from baracuda_core.ir.loops import Loop, kept_shape
from baracuda_core.ir.nodes import Node
from baracuda_core.ir.operands import Input


def stages(loop: Loop, empty: Callable[[Shape, DType], Ref]) -> list[Loop]:
    """`empty` gives the buffers between them."""
    made: list[Loop] = []
    operands, kept = list(loop.operands), kept_shape(loop.shape, loop.row)

    def add(shape: Shape, row: Shape, stores: dict[Node, Ref]) -> None:
        if next(iter(stores.values())).size:
            stage = Loop.of(shape, row, operands, [*stores.values()], (*stores,))
            made.append(stage._replace(label=loop.label))

    def loaded(ref: Ref, dtype: DType) -> Node:
        operands.append(Input(ref, dtype))
        return nodes.operand(len(operands) - 1, dtype)

    order, known_after = nodes.ordered(loop.results), nodes.passes(loop.results)
    uniform = nodes.uniform(loop.results, lambda k: loop.is_per_row(loop.operands[k]))
    spread = {arg for x in order if x not in uniform for arg in x.args}
    uses = Counter([*loop.results, *(arg for x in order for arg in x.args)])
    direct = {
        x: ref
        for x, ref in zip(loop.results, loop.targets)
        if x.op == "reduce" and uses[x] == 1 and ref.shape == kept
    }
    new: dict[Node, Node] = {}
    for x in order:
        if x in new:
            continue
        if x.op == "reduce":
            fields = [y for y in order if y.op == "reduce" and nodes.state(y) == nodes.state(x)]
            refs = [direct.get(y) or empty(kept, y.dtype) for y in fields]
            reductions = (nodes.rebuilt(y, [new[x.args[0]]]) for y in fields)
            add(loop.shape, loop.row, dict(zip(reductions, refs)))
            new.update((y, loaded(ref, y.dtype)) for y, ref in zip(fields, refs))
            continue
        new[x] = nodes.rebuilt(x, [new[arg] for arg in x.args])
        if known_after[x] and x in uniform and x in spread:  # once a row, not once an element
            add(kept, (), {new[x]: (ref := empty(kept, x.dtype))})
            new[x] = loaded(ref, x.dtype)
    for x, ref in zip(loop.results, loop.targets):
        if x not in direct:
            summed, shape = loop.summed(ref), kept if loop.is_per_row(ref) else loop.shape
            add(shape, summed, {nodes.row_sum(new[x]) if summed else new[x]: ref})
    return made
