"""Layers that a model spells out in Dynamo's graph, replaced by our ops before they are
differentiated. Those have better gradients, and save less, than the graph's own would."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import fx

from baracuda_torch.compiler import layers
from baracuda_torch.compiler.nodes import (
    both_ways,
    bound,
    example,
    is_cast,
    is_number,
    is_plain,
    is_pure,
    name_of,
    operands,
    same,
)
from baracuda_torch.routing.calls import order_of

Match = tuple[Any, ...] | None  # a function of `layers`, and its arguments
_LARGEST_HEAD = 256  # of attention, that every GPU has a kernel for


def rewrite(module: fx.GraphModule) -> None:
    for each in module.modules():
        if isinstance(each, fx.GraphModule):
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
        if any("dual" in str(node.target) for node in self.graph.nodes):  # forward mode
            return
        for node in reversed([*self.graph.nodes]):
            if node.users and is_plain(node):
                matches = (match(node) for match in _PATTERNS.get(name_of(node), ()))
                if (found := next(filter(None, matches), None)) and self._is_undisturbed(
                    node, found
                ):
                    self._replace(node, *found)
        for node in [*self.graph.nodes]:
            self._join_projections(node)

    def _is_undisturbed(self, root: fx.Node, found: tuple[Any, ...]) -> bool:
        """Whether the nodes that it stands for see what the root does."""
        inputs: set[fx.Node] = set()
        fx.map_arg(found[1:], inputs.add)
        inner = [x for x in _ancestors(root, inputs) if torch.is_tensor(example(x))]
        return all(self.epochs[x] == self.epochs[root] for x in inner)

    def _replace(self, old: fx.Node, function: Callable[..., Any], *arguments: Any) -> None:
        like = example(old)
        order = order_of([getattr(getattr(n, "node", None), "hint", n) for n in like.stride()])
        with self.graph.inserting_before(old):
            new = self.graph.call_function(function, arguments)
            new = self.graph.call_function(layers.conformed, (new, like.dtype, order))
        for node in new, new.args[0]:
            node.meta.update(old.meta)
            self.epochs[node] = self.epochs[old]
        old.replace_all_uses_with(new)
        self._erase(old, is_root=True)

    def _erase(self, node: fx.Node, is_root: bool = False) -> None:
        if is_root or (
            not node.users and node.op != "placeholder" and not node._erased and is_pure(node)
        ):
            sources = node.all_input_nodes
            self.graph.erase_node(node)
            for source in sources:
                self._erase(source)

    def _join_projections(self, x: fx.Node) -> None:
        """Q, and the narrower K and V of grouped heads. Their backward pass is then two products."""
        parts = sorted(user for user in x.users if name_of(user) == "linear" and user.args[0] is x)
        if len(parts) != 3 or len({self.epochs[part] for part in parts}) > 1:
            return
        given = [bound(part, "input weight bias", bias=None) for part in parts]
        weights, biases = ([each[name] for each in given] for name in ("weight", "bias"))
        if (
            not is_plain(x, *weights, *biases)
            or example(x).ndim != 3
            or len({*map(type, biases)}) > 1
        ):
            return
        if not all(
            w.op == "placeholder" and example(w).requires_grad
            for w in filter(None, weights + biases)
        ):
            return
        rows = [example(weight).shape[0] for weight in weights]
        if (
            not all(type(n) is int and n for n in rows)
            or rows[1] != rows[2]
            or rows[0] % rows[1]
            or rows[0] == rows[1]
        ):
            return
        if not example(parts[0]).requires_grad or any(example(w).ndim != 2 for w in weights):
            return
        with self.graph.inserting_before(parts[0]):
            joined = self.graph.call_function(
                layers.projections, (x, weights, biases[0] and biases)
            )
        for k, part in enumerate(parts):
            self._replace(part, operator.getitem, joined, k)


def _ancestors(root: fx.Node, inputs: set[fx.Node]) -> Iterator[fx.Node]:
    seen, pending = {root, *inputs}, [root]
    while pending:
        yield (node := pending.pop())
        new = [x for x in node.all_input_nodes if x not in seen and x.op.startswith("call")]
        # A cast may take its dtype from a tensor that is no operand.
        pending += (
            new[:1]
            if name_of(node) == "to" and node.args[0] in new
            else []
            if name_of(node) == "to"
            else new
        )
        seen.update(new)


def _uncast(node: Any) -> Any:
    """Through the casts that nothing else reads."""
    while is_cast(node) and len(node.users) == 1:
        node = node.args[0]
    return node


def _is_square(node: Any, x: fx.Node) -> bool:
    forms = operands(node, "pow", 2), operands(node, "mul", 2), operands(node, "square", 1)
    return (x, 2) in forms[:1] or (x, x) in forms[1:2] or (x,) in forms[2:]


def _epsilon(total: Any, x: fx.Node) -> float | None:
    """Of `mean(x^2, -1, keepdim=True) + epsilon`."""
    for mean, epsilon in both_ways(total, "add"):
        if name_of(mean) == "mean" and is_number(epsilon):
            given = bound(mean, "input dim keepdim")
            dim, keeps = (
                given.get("dim", given.get("axis")),
                given.get("keepdim", given.get("keepdims")),
            )
            axes = [*dim] if isinstance(dim, list | tuple) else [dim]
            if axes in ([-1], [example(x).ndim - 1]) and keeps and "dtype" not in given:
                return epsilon if _is_square(given["input"], x) else None
    return None


def _normalised(node: Any) -> tuple[fx.Node, float] | None:
    """x and epsilon of `x * rsqrt(...)`, or of a like form."""
    candidates = []
    for x, scale in both_ways(node, "mul"):
        power = operands(scale, "pow", 2)
        candidates.append(
            (x, operands(scale, "rsqrt", 1) or (power and power[1] == -0.5 and power))
        )
    if quotient := operands(node, "div", 2):
        candidates.append((quotient[0], operands(quotient[1], "sqrt", 1)))
    for x, total in candidates:
        if total and is_plain(x) and (epsilon := _epsilon(total[0], x)) is not None:
            widened = is_cast(x) and example(x).itemsize >= example(x.args[0]).itemsize
            return x.args[0] if widened else x, epsilon
    return None


def _rms_norm(node: fx.Node) -> Match:
    """With the weight and the casts that follow, so that only its input is saved."""
    inner, dtype = _uncast(node.args[0]) if is_cast(node) else node, example(node).dtype
    if inner is not node and len(inner.users) > 1:
        return None
    if found := _normalised(inner):
        return layers.rms_norm, found[0], None, found[1], dtype
    for normed, weight in both_ways(inner, "mul"):
        found = _normalised(_uncast(normed))
        if found and is_plain(weight) and same(example(weight).shape, example(found[0]).shape[-1:]):
            return layers.rms_norm, found[0], weight, found[1], dtype
    return None


def _half(node: Any, first: bool) -> Any:
    """The tensor of which it is that half, along the last axis."""
    if not (item := operands(node, "getitem", 2)):
        return None
    x, index = item
    if name_of(x) == "chunk":
        given = bound(x, "input chunks dim", dim=0)
        last = given["dim"] in (-1, example(node).ndim - 1)
        x, is_half = given["input"], last and given["chunks"] == 2 and index == 1 - first
    elif isinstance(index, tuple) and index[:-1] == (...,) and isinstance(index[-1], slice):
        ends = index[-1].start or None, index[-1].stop
        is_half = index[-1].step is None and ends[1 - first] is None
    else:
        return None
    return x if is_half and same(example(x).shape[-1], 2 * example(node).shape[-1]) else None


def _rotate_half(node: fx.Node) -> Match:
    """RoPE's `cat((-second, first), -1)`."""
    given = bound(node, "tensors dim", dim=0)
    if len(given["tensors"]) != 2 or given["dim"] not in (-1, example(node).ndim - 1):
        return None
    negated, first = given["tensors"]
    (second,) = operands(negated, "neg", 1) or (None,)
    x = _half(first, True)
    return (layers.rotate_half, x) if x and x is _half(second, False) and is_plain(x) else None


def _linear(node: Any) -> tuple[Any, Any, Any] | None:
    if name_of(node) != "linear":
        return None
    given = bound(node, "input weight bias", bias=None)
    found = given["input"], given["weight"], given["bias"]
    return found if is_plain(*found) and example(found[1]).ndim == 2 else None


def _activation(node: Any) -> str | None:
    if name_of(node) == "gelu":
        return "gelu_tanh" if node.kwargs.get("approximate") == "tanh" else "gelu"
    return name_of(node) if name_of(node) in ("silu", "relu") and is_pure(node) else None


def _gated_mlp(node: fx.Node) -> Match:
    down = _linear(node)
    for gated, other in both_ways(down and down[0], "mul"):
        if not (down and (activation := _activation(gated)) and gated.args):
            continue
        gate, up = _linear(gated.args[0]), _linear(other)
        if gate and up and gate[0] is up[0] and not (gate[2] or up[2] or down[2]):
            alone = all(len(x.users) == 1 for x in (down[0], gated, other, gated.args[0]))
            if alone and same(example(gate[1]).shape, example(up[1]).shape):
                return layers.gated_mlp, gate[0], gate[1], up[1], down[1], activation
    return None


def _factor(node: Any) -> tuple[Any, float] | None:
    if (quotient := operands(node, "div", 2)) and is_number(quotient[1]) and quotient[1] > 0:
        return quotient[0], 1 / quotient[1]
    return next(((x, n) for x, n in both_ways(node, "mul") if is_number(n) and n > 0), None)


def _head_loss(node: fx.Node) -> Match:
    """Only where nothing else reads the logits. They may be scaled, capped, cast and cut."""
    given = _loss_arguments(node)
    x, indices, factors = given.pop("input"), list[Any](), [1.0]
    if example(x).ndim != 2 or example(given["target"]).is_floating_point():
        return None
    classes = example(x).shape[-1]
    while is_plain(x) and len(x.users) == 1 and same(example(x).shape[-1], classes):
        if head := _linear(x):
            scale, cap = (
                (factors[0], None) if len(factors) == 1 else (factors[0] * factors[1], factors[0])
            )
            return layers.head_loss, *head, indices[::-1], scale, cap, given
        item = operands(x, "getitem", 2)
        if factor := _factor(x):
            x, factors[-1] = factor[0], factors[-1] * factor[1]
            continue
        if operands(x, "tanh", 1) and len(factors) == 1:
            factors.append(1.0)
        elif (
            item
            and isinstance(item[1], tuple)
            and all(i is ... or isinstance(i, slice) for i in item[1])
        ):
            indices.append(
                item[1]
                if item[1][-1] is ... or (len(item[1]) < example(x).ndim and ... not in item[1])
                else (*item[1][:-1], slice(None))
            )
        elif not (
            is_cast(x) or (name_of(x) == "reshape" and (not indices or x.target == "contiguous"))
        ):
            return None
        x = x.args[0]
    return None


def _loss_arguments(node: fx.Node) -> dict[str, Any]:
    names = "input target weight size_average ignore_index reduce reduction label_smoothing"
    return {name: x for name, x in bound(node, names).items() if x is not None}


def _cross_entropy(node: fx.Node) -> Match:
    given = _loss_arguments(node)
    if given.keys() & {"size_average", "reduce"} or not is_plain(
        given["input"], given.get("weight")
    ):
        return None
    return _head_loss(node) or (layers.function, "cross_entropy", given)


def _unrepeated(node: Any) -> Any:
    """Keys or values before each head was repeated for its group of queries."""
    spread = node.args[0] if name_of(node) == "reshape" else None
    wider = spread.args[0] if name_of(spread) == "expand" else None
    if name_of(wider) not in ("getitem", "unsqueeze") or not is_plain(x := wider.args[0]):
        return None
    shape, final = example(x).shape, example(node).shape
    alike = len(shape) == 4 and same((shape[0], *shape[2:]), (final[0], *final[2:]))
    heads = (*shape[:2], 1, *shape[2:])
    is_view = name_of(wider) == "unsqueeze" or all(
        i in (None, ..., slice(None)) for i in wider.args[1]
    )
    grouped = same(example(wider).shape, heads) and same(example(spread).shape[:2], shape[:2])
    return x if alike and is_view and grouped and example(spread).ndim == 5 else None


def _attention(node: fx.Node) -> Match:
    given = bound(node, "query key value attn_mask dropout_p is_causal")
    tensors = [given[name] for name in ("query", "key", "value")]
    if not is_plain(*tensors) or any(example(x).ndim != 4 for x in tensors):
        return None
    if not all(type(n := example(x).shape[-1]) is int and n <= _LARGEST_HEAD for x in tensors):
        return None
    key, value = map(_unrepeated, tensors[1:])
    if key and value and same(example(key).shape[1], example(value).shape[1]):
        if same(example(tensors[0]).shape[1], example(tensors[1]).shape[1]):
            given.update(key=key, value=value, enable_gqa=True)
    return layers.function, "scaled_dot_product_attention", given


def _dropout(node: fx.Node) -> Match:
    """Ours saves a key and no mask."""
    given = bound(node, "input p training inplace", p=0.5, training=True, inplace=False)
    draws = given["training"] is True and is_number(given["p"]) and 0 < given["p"] < 1
    return (
        (layers.function, "dropout", given)
        if draws and node.target is F.dropout and not given["inplace"]
        else None
    )


def _max_pool(node: fx.Node) -> Match:
    """Ours saves no indices."""
    given = bound(node, "input kernel_size stride padding dilation ceil_mode return_indices")
    return (layers.function, "max_pool2d", given) if node.target is F.max_pool2d else None


def _global_pool(node: fx.Node) -> Match:
    given = bound(node, "input output_size")
    return (
        (layers.spatial_mean, given["input"])
        if given["output_size"] in (1, (1, 1), [1, 1])
        else None
    )


_PATTERNS: dict[str | None, tuple[Callable[[fx.Node], Match], ...]] = {
    **dict.fromkeys(("to", "mul", "div"), (_rms_norm,)),
    "cat": (_rotate_half,),
    "linear": (_gated_mlp,),
    "cross_entropy": (_cross_entropy,),
    "scaled_dot_product_attention": (_attention,),
    "dropout": (_dropout,),
    "max_pool2d": (_max_pool,),
    "adaptive_avg_pool2d": (_global_pool,),
}
