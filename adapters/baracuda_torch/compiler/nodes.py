"""Reading Dynamo's graph, in which one op has several spellings."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch._subclasses import FakeTensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from baracuda_core.catalog.signature import is_symbolic
from baracuda_torch.traced import TORCH_MODULES

_MODULES = "_operator", *TORCH_MODULES
_SYNONYMS = {"truediv": "div", "true_divide": "div", "multiply": "mul", "concat": "cat"}
_SYNONYMS |= dict.fromkeys(("float", "half", "bfloat16", "type", "type_as"), "to")
_SYNONYMS |= dict.fromkeys(("view", "flatten", "contiguous"), "reshape")
_SYNONYMS |= {"and_": "and", "or_": "or"}
_IN_PLACE = {"setitem", *(f"i{name}" for name in ("add", "sub", "mul", "truediv", "floordiv"))}
_IN_PLACE |= {
    f"i{name}" for name in ("mod", "pow", "matmul", "and", "or", "xor", "lshift", "rshift")
}
_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}
_FLOATS = torch.float16, torch.bfloat16, torch.float32, torch.float64


def name_of(node: Any) -> str | None:
    """Of a call of PyTorch's or Python's."""
    if not isinstance(node, fx.Node):
        return None
    if node.op == "call_function" and getattr(node.target, "__module__", None) in _MODULES:
        name = node.target.__name__  # type: ignore[union-attr]
    elif node.op == "call_method":
        name = str(node.target)
        name = name.strip("_") if name.startswith("__") else name
    else:
        return None
    return _SYNONYMS.get(name, name)


def is_pure(node: fx.Node) -> bool:
    """It writes to no tensor, and switches no mode."""
    if (name := name_of(node)) is None:
        return node.op in ("placeholder", "get_attr")
    activates = getattr(node.target, "__module__", None) == "torch.nn.functional"
    flagged = activates and len(node.args) > 1 and node.args[-1] is True
    writes = flagged or node.kwargs.get("inplace") or node.kwargs.get("out") is not None
    return not (writes or name in _IN_PLACE or name.endswith("_") or name.startswith("_"))


def example(node: Any) -> Any:
    return node.meta.get("example_value") if isinstance(node, fx.Node) else node


def hint(value: Any) -> Any:
    """A symbol's value in the call that is being traced, which is None if the data decides it."""
    return value.node.hint if is_symbolic(value) else value


def is_plain(*nodes: Any) -> bool:
    """Real floats of no subclass and under no transform. None counts too."""
    return all(
        type(x) is FakeTensor
        and x.dtype in _FLOATS
        and x.layout is torch.strided
        and x.device.type in ("cpu", "cuda")
        and all(hint(n) is not None for n in x.shape)
        for x in (example(node) for node in nodes if node is not None)
    )


def operands(node: Any, name: str, count: int) -> tuple[Any, ...] | None:
    """Of a call with just so many, and no options."""
    matches = name_of(node) == name and len(node.args) == count and not node.kwargs
    return node.args if matches else None


def both_ways(node: Any, name: str) -> list[tuple[Any, Any]]:
    """The operands of a commutative op."""
    pair = operands(node, name, 2)
    return [(pair[0], pair[1]), (pair[1], pair[0])] if pair else []


def bound(node: fx.Node, names: str, **defaults: Any) -> dict[str, Any]:
    keywords = {_KEYWORDS.get(name, name): x for name, x in node.kwargs.items()}
    return {**defaults, **dict(zip(names.split(), node.args)), **keywords}


def is_cast(node: Any) -> bool:
    if name_of(node) != "to" or not is_plain(node, node.args[0]):
        return False
    return bool(example(node).device == example(node.args[0]).device)


def is_number(value: Any) -> bool:
    return type(value) in (int, float)


def shape(node: Any) -> Sequence[Any]:
    return example(node).shape  # type: ignore[no-any-return]


def same(a: Sequence[Any], b: Sequence[Any]) -> bool:
    """Shapes that are equal whatever their symbols stand for."""
    return len(a) == len(b) and all(statically_known_true(m == n) for m, n in zip(a, b))


def is_last_axis(dim: Any, node: fx.Node) -> bool:
    axes = [*dim] if isinstance(dim, list | tuple) else [dim]
    return axes in ([-1], [len(shape(node)) - 1])
