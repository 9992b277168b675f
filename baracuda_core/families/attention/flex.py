"""flex_attention: its mods become text, and what they read becomes arguments."""

from typing import Any

from baracuda_core.base.dtypes import bool_
from baracuda_core.base.errors import ArgumentTypeError
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.signature import constant
from baracuda_core.families.attention import problem as problems
from baracuda_core.families.attention.problem import Options, Problem
from baracuda_core.ir import nodes
from baracuda_core.ir.closure import Closure
from baracuda_core.ir.nodes import TRUE
from baracuda_core.schedules.attention.mods import FIRST, PAIR


def infer(
    q: Spec, k: Spec, v: Spec, sinks: Spec | None, arguments: dict[str, Any]
) -> tuple[Spec, Spec]:
    return problems.infer(Problem(q, k, v, Options(), sinks=sinks), arguments)


def composite(
    ops: Ops,
    q: Value,
    k: Value,
    v: Value,
    score_mod: Any,
    mask_mod: Any,
    scale: float | None,
    sinks: Value | None,
) -> Any:
    given = [mod for mod in (score_mod, mask_mod) if mod is not None]
    if not all(isinstance(mod, Closure) for mod in given):
        raise ArgumentTypeError("only a call traces its mods; use fuse(...).precompile or explain")
    product = nodes.operand(0, q.dtype.wide)
    score, mask = score_mod.result if score_mod else product, mask_mod.result if mask_mod else TRUE
    if score.dtype.kind in ("bool", "complex"):
        raise ArgumentTypeError(f"score_mod returns {score.dtype}; it must return a real number")
    if mask.dtype is not bool_:
        raise ArgumentTypeError(f"mask_mod returns {mask.dtype}; it must return a bool")

    roots = [mod.result for mod in given]
    read = {x: given[0].sources[x.value] for x in nodes.ordered(roots) if x.op == "operand"}
    parameters = {**PAIR, "score": product}
    new = {x: nodes.cast(parameters[n], x.dtype) for x, n in read.items() if type(n) is str}
    numbers = [x for x in read if x not in new and not isinstance(read[x], Spec)]
    # A planner learns the values of integers, which bound the indices.
    integers = [x for x in numbers if x.dtype.kind == constant(read[x]).dtype.kind == "int"]
    captured = [x for x in read if x not in new and x not in integers]
    new |= {x: nodes.operand(n, x.dtype) for n, x in enumerate([*captured, *integers], FIRST)}
    score = nodes.cast(nodes.substituted([score], new)[0], product.dtype) if score_mod else product
    text = nodes.write((score, *nodes.substituted([mask], new)))
    arguments = ([read[x] for x in group] for group in (captured, integers))
    return ops.flex_attention_traced(q, k, v, text, *arguments, scale, sinks)
