"""The functor of the row schedule: nodes sorted into passes over a row."""

from functools import lru_cache
from typing import NamedTuple

from baracuda_core.ir import nodes, to_cuda
from baracuda_core.ir.nodes import Node, Nodes


class RowFunctor(NamedTuple):
    text: str
    held_bytes: int  # for each element, at the most
    rereads: bool  # whether two passes need the same input


def joint(states: list[tuple[str, Node]], index: str) -> str:
    return f"Joint<{', '.join(f'{name}<{term.dtype.ctype}, {index}>' for name, term in states)}>"


def fields(reductions: list[Node], states: list[tuple[str, Node]]) -> dict[Node, str]:
    """How each is read from a Joint's result."""
    places = {x: states.index(nodes.state(x)) for x in reductions}
    return {x: f"{x.dtype.ctype}(get<{x.value[1]}>(get<{k}>(fields)))" for x, k in places.items()}


def _members(name: str, values: dict[Node, str]) -> str:
    declared = "".join(f" {x.dtype.ctype} {text.partition('.')[2]};" for x, text in values.items())
    return f"  struct {name} {{{declared} }};\n"


def _carried(passes: list[list[Node]], uniform: set[Node]) -> tuple[list[Node], list[set[Node]]]:
    """The values that one pass works out and a later one needs, and the operands of each."""
    earlier: set[Node] = set()
    carried, read = [], []
    for roots in passes:
        order = [x for x in nodes.ordered(roots, uniform | earlier) if x not in uniform]
        carried += [x for x in order if x in earlier and x not in carried]
        earlier |= {x for x in order if x.args}
        read.append({x for x in order if not x.args})
    return carried, read


@lru_cache(maxsize=4096)
def functor(
    each: Nodes,
    once: Nodes,
    outputs: int,
    per_row: tuple[bool, ...],
    held: tuple[int, ...],
    random: tuple[bool, ...],
    index: str,
    streams: bool,
) -> RowFunctor:
    """`each` are the results for every element, and `once` those for every row. For each operand:
    whether it is the same along the row, the bytes that it holds, and whether it is drawn."""
    roots = (*each, *once)
    known_after, uniform = nodes.passes(roots), nodes.uniform(roots, per_row.__getitem__)
    count = max(known_after.values())
    reductions = [
        [x for x, n in known_after.items() if x.op == "reduce" and n == k] for k in range(count + 1)
    ]
    states = [[*dict.fromkeys(map(nodes.state, found))] for found in reductions]
    passes = [[term for _, term in found] for found in states[1:]] + [[*each]]

    # Values are carried if that takes no more registers than their inputs, or saves a second draw.
    carried, read = _carried(passes, uniform)
    plain = sum(held)
    carrying = sum(x.dtype.itemsize for x in carried) + sum(
        held[x.value] for x in set().union(*read[1:])
    )
    drawn = any(x.op == "operand" and random[x.value] for x in nodes.ordered(carried, uniform))
    if streams or (carrying > plain and not drawn):
        carried, carrying = [], 0
    kept = {x: f"carried.v{k}" for k, x in enumerate(carried)}

    used = [
        arg
        for x, n in known_after.items()
        for arg in x.args
        if x not in uniform or known_after[arg] < n
    ]
    used += [x for found in passes for x in found] + [x for x in once if known_after[x] < count]
    found = {
        x: f"found.v{k}"
        for k, x in enumerate(dict.fromkeys(x for x in used if x.args and x in uniform))
    }

    operands = [*to_cuda.operands(len(per_row), outputs), "auto..."]
    members = [
        f"  static constexpr int kReductions = {count};\n",
        f"  using Reducers = Tuple<{', '.join(joint(s, index) for s in states[1:])}>;\n",
        _members("Found", found),
        _members("Carried", kept),
    ]
    stored: dict[Node, str] = {}
    for k, results in enumerate(passes):
        tag = f"Pass<{k}>"
        known = {x: text for x, text in found.items() if known_after[x] < k}
        new = {x: text for x, text in found.items() if known_after[x] == k}
        parameters = [tag, "Found& found", "auto fields", *operands]
        given = known | fields(reductions[k], states[k])
        members.append(to_cuda.function("settle", parameters, once * (k == count), given, new))
        known |= new | stored
        new = {x: kept[x] for x in nodes.ordered(results, known) if x in kept and x not in stored}
        parameters = [tag, "const Found& found", "Carried& carried", *operands]
        members.append(to_cuda.function("pass", parameters, results, known, new))
        stored |= new
    inputs = [
        x
        for xs in passes
        for x in nodes.ordered(xs, uniform)
        if x.op == "operand" and held[x.value]
    ]
    return RowFunctor(
        to_cuda.struct(members, roots), max(plain, carrying), len({*inputs}) < len(inputs)
    )
