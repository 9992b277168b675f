"""What the backward ops share. Each takes the cotangents, the saved results and the forward op's
arguments, and lists the gradients of those tensors whose positions are `wanted`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from baracuda_core import catalog
from baracuda_core.backends.ref import Ref
from baracuda_core.base.spec import Spec
from baracuda_core.base.trees import leaves
from baracuda_core.base.value import Ops
from baracuda_core.catalog.op import Op
from baracuda_core.families.lora.group import Targets


def _tensors(forward: Op, arguments: Mapping[str, Any]) -> list[tuple[str, Any]]:
    every = ((name, x) for name in forward.dynamic for x in leaves(arguments.get(name)))
    return [(name, x) for name, x in every if isinstance(x, Spec)]


def _wanted(op: Op, arguments: Mapping[str, Any]) -> list[Any]:
    tensors = _tensors(catalog.find(op.entry.serves[0]), arguments)
    return [tensors[i][1] for i in arguments["wanted"]]


def infer(op: Op, arguments: Mapping[str, Any]) -> list[Spec]:
    return [Spec(x.shape, x.dtype) for x in _wanted(op, arguments)]


def gradients_by_name(
    ops: Ops, op: Op, arguments: Mapping[str, Any], wanted: Sequence[bool], **results: Any
) -> dict[str, Any]:
    """Calls the backward op of `op`. That lacks the arguments which only add to the result."""
    backward = catalog.find(f"{op.name}_backward")
    given = {name: x for name, x in arguments.items() if name in backward.names}
    owners = [
        (name, want) for (name, _), want in zip(_tensors(op, arguments), wanted) if name in given
    ]
    positions = tuple(i for i, (_, want) in enumerate(owners) if want)
    given |= {**results, "wanted": positions}
    packed = {p.name for p in op.of_type("Weight") if type(arguments[p.name]) is list}
    if any(
        want and name in packed for name, want in owners
    ):  # the planners take scales to be frozen
        made = backward.composite({"op": backward, "ops": ops, "arguments": given})
    else:
        made = getattr(ops, backward.name)(**given) if positions else ()
    by_position, found = dict(zip(positions, made)), defaultdict(list)
    for i, (name, _) in enumerate(owners):
        found[name].append(by_position.get(i))
    return found


def targets_of(op: Op, arguments: Mapping[str, Any], gradients: list[Ref]) -> Targets:
    return dict(zip(map(id, _wanted(op, arguments)), gradients))
