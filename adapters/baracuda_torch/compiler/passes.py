"""Changes to AOTAutograd's graphs before they are lowered."""

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx
from torch.utils.checkpoint import CheckpointPolicy

from baracuda_torch.compiler.steps import aten
from baracuda_torch.routing import table

_IN_PLACE = {
    aten.index_put.default: aten.index_put_.default,
    aten.index_copy.default: aten.index_copy_.default,
    aten.index_add.default: aten.index_add_.default,
    aten.scatter.src: aten.scatter_.src,
}
_EXTREMA = aten.amax, aten.amin, aten.max, aten.min, aten.aminmax


def is_view(node: Any) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and table.is_view(node.target)


def mark_saved(joint: fx.Graph) -> None:
    """What the backward pass would get wrong if it computed it again."""
    for node in joint.nodes:
        if getattr(node.target, "overloadpacket", None) in _EXTREMA:
            # The gradient looks for the result among the operands, so both keep their very bits.
            source = node.args[0]
            while is_view(source):
                source = source.args[0]
            for each in node, source:
                each.meta.setdefault("recompute", CheckpointPolicy.MUST_SAVE)
        elif node.target is aten.copy_.default:  # an input that will have changed by then
            for reader in _readers(node.args[0]):
                if reader.target is not aten.copy_.default:
                    reader.meta["recompute"] = CheckpointPolicy.MUST_SAVE


def _readers(node: fx.Node) -> Iterator[fx.Node]:
    """Of it, and of its views."""
    for user in node.users:
        yield from _readers(user) if is_view(user) or user.target is operator.getitem else [user]


def use_aten_casts(graph: fx.Graph) -> None:
    """AOTAutograd writes these itself, for a float that it has made a tensor."""
    for node in graph.find_nodes(
        op="call_function", target=torch.ops.prims.convert_element_type.default
    ):
        x, dtype = node.args
        node.target, node.args, node.kwargs = aten._to_copy.default, (x,), {"dtype": dtype}


def alias_inputs(graph: fx.Graph) -> None:
    """A backward graph's inputs lie as the forward graph chose. Each gets a step that can lay it
    out as this graph says."""
    for node in graph.find_nodes(op="placeholder"):
        if torch.is_tensor(node.meta.get("val")) and (users := sorted(node.users)):
            with graph.inserting_before(users[0]):
                alias = graph.call_function(aten.alias.default, (node,))
            alias.meta.update(val=node.meta["val"], is_input=True)
            for user in users:
                user.replace_input_with(node, alias)


def update_in_place(graph: fx.Graph) -> None:
    """`x.copy_(index_put(x, ...))`, as a cache's update is traced, would move all of x twice."""
    for copy in graph.find_nodes(op="call_function", target=aten.copy_.default):
        x, update = copy.args[:2]
        if update.target not in _IN_PLACE or update.args[0] is not x or x in update.args[1:]:
            continue
        is_returned = any(node.op == "output" for node in _readers(update))
        readers = x.users.keys() - {copy, update}
        if not is_returned and all(n < update and not is_view(n) for n in readers):
            update.target = _IN_PLACE[update.target]
            copy.replace_all_uses_with(update)
            graph.erase_node(copy)


def join_copies(graph: fx.Graph) -> None:
    """Those that end a graph, as for the statistics of its batch norms, become one call."""
    copies, node = list[Any](), graph.output_node().prev
    while node.target is aten.copy_.default and not node.users:
        copies.insert(0, node)
        node = node.prev
    if len(copies) > 1:
        with graph.inserting_before(graph.output_node()):
            targets, sources = ([copy.args[k] for copy in copies] for k in (0, 1))
            graph.call_function(aten._foreach_copy_.default, (targets, sources))
        for copy in copies:
            graph.erase_node(copy)
