"""Nodes as C++."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from baracuda_core.base.dtypes import DType
from baracuda_core.ir import nodes
from baracuda_core.ir.functions import COMPLEX_HEADER, lookup
from baracuda_core.ir.functions.operators import SYMBOLS
from baracuda_core.ir.nodes import TRUE, Node

_LONGEST = 160  # characters of an expression that is written where it is used
_NONE: Mapping[Node, str] = {}
_STRUCTURE = ("operand", "constant", "cast", "where", "subscript", "reduce")


def _literal(value: complex, dtype: DType) -> str:
    if isinstance(value, complex):
        parts = (_literal(part, dtype.real) for part in (value.real, value.imag))
        return f"{dtype.ctype}({', '.join(parts)})"
    if isinstance(value, int):
        return (
            f"{dtype.ctype}({value % 2**64}ull)"
            if abs(value) >> 31
            else f"{dtype.ctype}({value:d})"
        )
    if math.isfinite(value):
        return (
            f"convert<{dtype.ctype}>({value!r})"
            if dtype.wide is not dtype
            else f"{dtype.ctype}({value!r})"
        )
    bits = 0x7FC00000 if math.isnan(value) else 0xFF800000 if value < 0 else 0x7F800000
    return f"convert<{dtype.ctype}>(bit_cast<f32>({bits:#x}))"


def _expression(x: Node, args: Sequence[str]) -> str:
    ctype = x.dtype.ctype
    match x.op:
        case "operand":  # a position arrives as the kernel's index type
            return f"i64(x{x.value})" if ctype == "i64" else f"x{x.value}"
        case "constant":
            return _literal(x.value, x.dtype)
        case "cast":
            return f"convert<{ctype}>({args[0]})"
        case "where":
            return "({} ? {} : {})".format(*args)
        case "subscript":
            entry = f"x{x.args[0].value}[{args[1]}]"
            return entry if x.args[2] is TRUE else f"({args[2]} ? {entry} : {ctype}(0))"
    if symbol := SYMBOLS.get(x.op):
        text = f"({f' {symbol} '.join(args)})" if len(args) > 1 else f"({symbol}{args[0]})"
    else:
        text = f"bc::{x.op}({', '.join(args)})"
    return text if x.dtype.inexact else f"{ctype}({text})"  # C++ widens small integers


def statements(
    roots: Sequence[Node], known: Mapping[Node, str], uniform: Collection[Node] = ()
) -> tuple[list[str], list[str]]:
    """Declarations, and then an expression for each root. What has one use is written in place, so
    that a branch is evaluated only where it is taken. What is `uniform` over a pack stays outside
    branches, where the compiler works it out once for all its elements."""
    order = nodes.ordered(roots, known)
    uses = Counter([*roots, *(arg for x in order if x not in known for arg in x.args)])
    uses.update(x for x in uniform if x.dtype.inexact)
    lines: list[str] = []
    texts = dict(known)
    for x in order:
        if x in known:
            continue
        texts[x] = _expression(x, [texts[arg] for arg in x.args])
        if x.args and (uses[x] > 1 or len(texts[x]) > _LONGEST):
            lines.append(f"const {x.dtype.ctype} v{len(lines)} = {texts[x]};")
            texts[x] = f"v{len(lines) - 1}"
    return lines, [texts[root] for root in roots]


def operands(count: int, ignored: int = 0) -> list[str]:
    """A functor's parameters. It is handed something for each output too, which it ignores."""
    return ["auto"] * ignored + [f"auto x{k}" for k in range(count)]


def function(
    name: str,
    parameters: Sequence[str],
    results: Sequence[Node],
    known: Mapping[Node, str] = _NONE,
    assigned: Mapping[Node, str] = _NONE,
    uniform: Collection[Node] = (),
) -> str:
    """`static auto name(...)`, which sets what is `assigned` and returns a tuple."""
    lines, texts = statements([*assigned, *results], known, uniform)
    lines += (f"{target} = {text};" for target, text in zip(assigned.values(), texts))
    lines.append(f"return tuple({', '.join(texts[len(assigned) :])});")
    body = "".join(f"    {line}\n" for line in lines)
    return f"  static BC_INLINE auto {name}({', '.join(parameters)}) {{\n{body}  }}\n"


def struct(members: Iterable[str], roots: Iterable[Node], name: str = "Formula") -> str:
    """With the headers that the roots need."""
    called = [x for x in nodes.ordered(roots) if x.op not in _STRUCTURE]
    headers = {lookup(x.op)[0] for x in called}
    if any(x.op not in SYMBOLS and x.args[0].dtype.kind == "complex" for x in called):
        headers.add(COMPLEX_HEADER)
    includes = "".join(f"#include <{header}>\n" for header in sorted(headers))
    return f"{includes}struct {name} {{\n{''.join(members)}}};"
