"""Attention masks that a graph makes from nothing, as transformers does whenever it is traced."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import unset_fake_temporarily

from baracuda_torch.compiler.nodes import example, name_of

_FOLDED = {"arange", "ones", "zeros", "new_ones", "new_zeros", "tril", "triu", "cumsum", "diff"}
_FOLDED |= {"add", "sub", "lt", "le", "gt", "ge", "eq", "ne", "and", "or", "invert"}
_FOLDED |= {"to", "bool", "reshape", "expand", "unsqueeze", "getitem", "cat"}


def _ancestors(node: fx.Node, seen: set[fx.Node]) -> Iterator[fx.Node]:
    """Each after its own. It stops at a node that cannot be folded."""
    seen.add(node)
    for source in node.all_input_nodes if _folds(node) else ():
        if source not in seen:
            yield from _ancestors(source, seen)
    yield node


def _folds(node: fx.Node) -> bool:
    """An example's version counts the writes to it, and to its views."""
    made = example(node)
    if name_of(node) not in _FOLDED or not torch.is_tensor(made):
        return False
    return not (made.is_inference() or made._version)


def is_causal(mask: fx.Node) -> bool | None:
    """True for the lower triangle, False if it hides nothing, and otherwise None."""
    if "is_causal" not in mask.meta:
        nodes = [*_ancestors(mask, set())]
        is_constant = all(map(_folds, nodes)) and example(mask).dtype == torch.bool
        mask.meta["is_causal"] = _classified(nodes) if is_constant else None
    return mask.meta["is_causal"]  # type: ignore[no-any-return]


@unset_fake_temporarily()
def _classified(nodes: list[fx.Node]) -> bool | None:
    values: dict[fx.Node, Any] = {}
    for node in nodes:
        args, kwargs = fx.map_arg((node.args, node.kwargs), values.__getitem__)
        call: Any = getattr(torch.Tensor, node.target) if type(node.target) is str else node.target
        values[node] = call(*args, **kwargs)
    kept = values[nodes[-1]]
    if kept.all():
        return False
    is_square = kept.ndim > 1 and kept.shape[-1] == kept.shape[-2]
    return (is_square and kept.equal(torch.ones_like(kept).tril())) or None
