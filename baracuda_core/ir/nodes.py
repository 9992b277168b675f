"""A typed DAG of scalar operations and reductions along a row.

Nodes know no shape, so all that is derived from them serves every length. Equal nodes are one
object, which shares common subexpressions.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import quote, unquote
from weakref import WeakValueDictionary

from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType, bool_
from baracuda_core.ir import functions


class Node:
    """`op` is a function of `functions`, on `args`, or one of these:

    operand    the loop's operand number `value`
    constant   `value`
    cast       args[0], converted
    where      args[1] if args[0] else args[2]
    subscript  args[0][args[1]], of a table, where args[2] holds
    reduce     of args[0] along the row; `value` is the reducer's name and a field's number

    These are lowered to operands and subscripts before a loop is made:

    position   the coordinate along a row of one axis
    element    the operand args[0] at the indices args[1:]; a negative one counts from the end
    pick       the operand args[0] at the position args[1], named `value`, where args[2] holds;
               args[3] is the row's length
    invalid    NaN, and an error that says `value`, where args[0] holds
    """

    __slots__ = ("__weakref__", "args", "dtype", "op", "value")
    op: str
    dtype: DType
    args: tuple["Node", ...]
    value: Any


Nodes = tuple[Node, ...]
_interned: WeakValueDictionary[tuple[Any, ...], Node] = WeakValueDictionary()


def node(op: str, dtype: DType, args: Iterable[Node] = (), value: Any = None) -> Node:
    key = op, dtype, (args := tuple(args)), repr(value)  # 0.0 is not -0.0, and NaN is NaN
    if (found := _interned.get(key)) is None:
        found = Node()
        found.op, found.dtype, found.args, found.value = op, dtype, args, value
        _interned[key] = found
    return found


def operand(number: int, dtype: DType) -> Node:
    return node("operand", dtype, value=number)


def constant(value: complex, dtype: DType) -> Node:
    return node("constant", dtype, value=functions.scalar(value, dtype))


def cast(x: Node, dtype: DType) -> Node:
    if x.op == "cast" and x.dtype is x.args[0].dtype.wide:  # widening is exact
        x = x.args[0]
    if x.dtype is dtype:
        return x
    return constant(x.value, dtype) if x.op == "constant" else node("cast", dtype, [x])


TRUE = constant(True, bool_)
POSITION = node("position", dtypes.int64)


def where(test: Node, a: Node, b: Node) -> Node:
    test = cast(test, bool_)
    if test.op == "constant" or a is b:
        return a if test.value else b
    return node("where", a.dtype, [test, a, b])


def apply(op: str, dtype: DType, *args: Node) -> Node:
    """A function of arguments that have its types already."""
    if op in ("conj", "real") and args[0].dtype.kind != "complex":
        return args[0]
    if op == "conj" == args[0].op:
        return args[0].args[0]
    if op in ("mul", "and", "or"):
        for known, other in (args, args[::-1]):
            if known.op == "constant" and known.value == (op != "or"):
                return other
    if op in ("and", "or"):
        for x, other in (args, args[::-1]):
            if x is other or (other.op in ("and", "or") and x in other.args):  # absorption
                return other if other.op == op else x
    if op == "div" and args[1].op == "constant" and args[1].value == 1:
        return args[0]
    return node(op, dtype, args)


def element(table: Node, indices: Iterable[Node]) -> Node:
    return node("element", table.dtype, [table, *indices])


def row_sum(term: Node) -> Node:
    return node("reduce", term.dtype, [term], ("Sum", 0))


def ordered(roots: Iterable[Node], known: Collection[Node] = ()) -> list[Node]:
    """All that the roots are made of, each after its arguments, but not what is behind `known`."""
    found: dict[Node, None] = {}
    pending = [(root, False) for root in reversed([*roots])]
    while pending:
        x, ready = pending.pop()
        if ready or x in known:
            found[x] = None
        elif x not in found:
            pending += [(x, True), *((arg, False) for arg in reversed(x.args))]
    return [*found]


def rebuilt(x: Node, args: Sequence[Node]) -> Node:
    if x.op == "cast":
        return cast(args[0], x.dtype)
    return apply(x.op, x.dtype, *args) if x.value is None else node(x.op, x.dtype, args, x.value)


def substituted(roots: Sequence[Node], new: dict[Node, Node]) -> Nodes:
    made = dict(new)
    for x in ordered(roots, new):
        if x not in new:
            made[x] = rebuilt(x, [made[arg] for arg in x.args])
    return tuple(made[root] for root in roots)


@lru_cache(maxsize=4096)
def compacted(roots: Nodes) -> tuple[Nodes, tuple[int, ...]]:
    """With the operands that are read numbered from 0, and the number that each had."""
    read = [x for x in ordered(roots) if x.op == "operand"]
    numbers = {old: k for k, old in enumerate(sorted({x.value for x in read}))}
    return substituted(roots, {x: operand(numbers[x.value], x.dtype) for x in read}), (*numbers,)


def uniform(roots: Iterable[Node], is_uniform: Callable[[int], bool]) -> set[Node]:
    """The nodes that are the same all along a row, given the operands that are."""
    found: set[Node] = set()
    for x in ordered(roots):
        derived = x.op in ("reduce", "pick") or (found >= {*x.args} and x is not POSITION)
        if is_uniform(x.value) if x.op == "operand" else derived:
            found.add(x)
    return found


@lru_cache(maxsize=4096)
def passes(roots: Nodes) -> dict[Node, int]:
    """How many passes over its row must end before each node is known."""
    found: dict[Node, int] = {}
    for x in ordered(roots):
        found[x] = max((found[arg] for arg in x.args), default=0) + (x.op == "reduce")
    return found


@lru_cache(maxsize=4096)
def uncontracted(roots: Nodes) -> Nodes:
    """With no product in a fused multiply-add, where it would differ from itself elsewhere."""
    made: dict[Node, Node] = {}
    for x in ordered(roots):
        args, rounds = [made[arg] for arg in x.args], x.op == "mul" and x.dtype.kind == "float"
        made[x] = node("rounded_product", x.dtype, args) if rounds else rebuilt(x, args)
    return tuple(made[x] for x in roots)


def state(x: Node) -> tuple[str, Node]:
    """What the fields of one reduction have in common: the reducer and the term."""
    return x.value[0], x.args[0]


@lru_cache(maxsize=4096)
def write(roots: Nodes) -> str:
    """As text, for a graph that another process runs: `op dtype args value` for each node."""
    numbers = {x: k for k, x in enumerate(ordered(roots))}

    def listed(nodes: Nodes) -> str:
        return ",".join(str(numbers[x]) for x in nodes)

    def value(x: Node) -> str:
        if type(x.value) is str:
            return quote(x.value)
        return "{}.{}".format(*x.value) if x.op == "reduce" else "" if x.args else repr(x.value)

    lines = (f"{x.op} {x.dtype.ctype} {listed(x.args)} {value(x)}" for x in numbers)
    return ";".join([*lines, listed(roots)])


@lru_cache(maxsize=4096)
def read(text: str) -> Nodes:
    *lines, roots = text.split(";")
    made: list[Node] = []

    def listed(numbers: str) -> Nodes:
        return tuple(made[int(number)] for number in numbers.split(",") if number)

    for op, ctype, args, written in (line.split(" ") for line in lines):
        dtype = dtypes.BY_NAME[ctype]
        value: Any = None
        if op == "reduce":
            value = written.partition(".")[0], int(written.partition(".")[2])
        elif op in ("pick", "invalid"):
            value = unquote(written)
        elif op == "operand" or (op == "constant" and not dtype.inexact):
            value = written == "True" if written.isalpha() else int(written)
        elif op == "constant":
            value = complex(written) if dtype.kind == "complex" else float(written)
        made.append(node(op, dtype, listed(args), value))
    return listed(roots)
