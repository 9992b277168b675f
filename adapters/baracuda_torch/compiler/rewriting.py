"""Dynamo's graph, with our ops in the place of the layers that `patterns` finds. That comes before
differentiation, since their gradients are faster, and save less, than the graph's own would."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import fx

from baracuda_torch.compiler import layers, patterns
from baracuda_torch.compiler.nodes import example, hint, is_plain, is_pure, name_of
from baracuda_torch.routing.calls import order_of

# After these, a node's example no longer says what the node made.
_UNSETTLING = {
    "t_",
    "transpose_",
    "squeeze_",
    "unsqueeze_",
    "swapaxes_",
    "swapdims_",
    "as_strided_",
}
_UNSETTLING |= {"resize_", "resize_as_", "set_", "_make_dual"}


def rewrite(module: fx.GraphModule) -> None:
    for each in module.modules():
        if isinstance(each, fx.GraphModule) and _UNSETTLING.isdisjoint(
            map(name_of, each.graph.nodes)
        ):
            _Rewriter(each.graph).run()
            each.recompile()


class _Rewriter:
    def __init__(self, graph: fx.Graph) -> None:
        self.graph = graph
        # Between nodes of one epoch, no tensor and no mode changes.
        self.epochs, epoch = dict[fx.Node, int](), 0
        for node in graph.nodes:
            self.epochs[node] = epoch
            epoch += not is_pure(node)

    def run(self) -> None:
        """From the end, so that the largest form of a layer is met first."""
        for node in reversed([*self.graph.nodes]):
            found = node.users and is_plain(node) and patterns.match(node)
            if found and self._are_undisturbed(*_replaced_with(node, found[1:])):
                self._replace(node, *found)
        for node in [*self.graph.nodes]:
            parts, arguments = patterns.projections(node)
            if parts and self._are_undisturbed(*parts):
                with self.graph.inserting_before(parts[0]):
                    joined = self.graph.call_function(layers.projections, arguments)
                for k, part in enumerate(parts):
                    self._replace(part, operator.getitem, joined, k)

    def _are_undisturbed(self, *nodes: fx.Node) -> bool:
        return len({self.epochs[node] for node in nodes}) == 1

    def _replace(self, old: fx.Node, function: Callable[..., Any], *arguments: Any) -> None:
        like = example(old)
        order = order_of([*map(hint, like.stride())])
        with self.graph.inserting_before(old):
            made = self.graph.call_function(function, arguments)
            new = self.graph.call_function(layers.conformed, (made, like.dtype, order))
        for node in made, new:
            node.meta.update(old.meta)
            self.epochs[node] = self.epochs[old]
        old.replace_all_uses_with(new)
        self._erase(old)

    def _erase(self, node: fx.Node) -> None:
        sources = node.all_input_nodes
        self.graph.erase_node(node)
        for x in sources:
            if not (x.users or x._erased) and x.op != "placeholder" and is_pure(x):
                self._erase(x)


def _replaced_with(root: fx.Node, arguments: Any) -> Iterator[fx.Node]:
    """The tensors between a replacement's arguments and its result."""
    seen, pending = {root}, [root]
    fx.map_arg(arguments, seen.add)
    while pending:
        yield (node := pending.pop())
        # A cast may take its dtype from a tensor that is no operand.
        sources = node.all_input_nodes[: 1 if name_of(node) == "to" else None]
        sources = [
            x for x in sources if x.meta.get("is_causal") is None
        ]  # a mask that never changes
        pending += (x for x in sources if x not in seen and torch.is_tensor(example(x)))
        seen.update(sources)
