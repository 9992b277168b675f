"""Changes to AOTAutograd's graphs before they are lowered."""

import operator
from typing import Any

import torch
from torch import fx

from baracuda_torch.compiler.steps import aten
from baracuda_torch.routing import table

_IN_PLACE = {
    aten.index_put.default: aten.index_put_.default,
    aten.index_copy.default: aten.index_copy_.default,
    aten.index_add.default: aten.index_add_.default,
    aten.scatter.src: aten.scatter_.src,
}


def is_view(node: Any) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and table.is_view(node.target)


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
        readers = x.users.keys() - {copy, update}
        if not _is_returned(update) and all(n < update and not is_view(n) for n in readers):
            update.target = _IN_PLACE[update.target]
            copy.replace_all_uses_with(update)
            graph.erase_node(copy)


def _is_returned(node: fx.Node) -> bool:
    """Itself, or a view of it."""
    views = (x for x in node.users if is_view(x) or x.target is operator.getitem)
    return any(user.op == "output" for user in node.users) or any(map(_is_returned, views))
