"""Nodes evaluated on whole arrays."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from baracuda_core.ir import nodes
from baracuda_core.ir.functions import Array, cast, lookup
from baracuda_core.ir.nodes import Node, Nodes
from baracuda_core.ir.reducers import REDUCERS, Reducer


@lru_cache(maxsize=4096)
def _schedule(roots: Nodes) -> list[tuple[Node, list[Node]]]:
    """Each node, and those that nothing needs after it."""
    order = nodes.ordered(roots)
    last_use = {arg: x for x in order for arg in x.args}
    return [(x, [a for a in set(x.args) if last_use[a] is x and a not in roots]) for x in order]


def evaluate(
    roots: Nodes,
    operands: Sequence[Any],
    reduce: Callable[[Reducer, Array], Sequence[Array]] | None = None,
) -> list[Array]:
    """A table is a function of the subscripts, and of where they count."""
    values: dict[Node, Any] = {}
    states: dict[tuple[str, Node], Sequence[Array]] = {}
    for x, done in _schedule(roots):
        args = [values[arg] for arg in x.args]
        match x.op:
            case "operand":
                value = operands[x.value]
            case "constant":
                value = x.value
            case "cast":
                value = args[0]
            case "where":
                value = np.where(*args)
            case "subscript":
                value = args[0](*args[1:])
            case "reduce":
                assert reduce
                if (state := nodes.state(x)) not in states:
                    states[state] = reduce(REDUCERS[x.value[0]], args[0])
                value = states[state][x.value[1]]
            case _:
                value = lookup(x.op)[1](*args)
        values[x] = value if callable(value) else cast(value, x.dtype)
        for arg in done:
            del values[arg]
    return [values[root] for root in roots]
