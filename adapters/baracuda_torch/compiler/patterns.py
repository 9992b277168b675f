"""The layers that models spell out by hand, in the forms that they take in Dynamo's graph."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import fx

from baracuda_torch.compiler import layers, masks
from baracuda_torch.compiler.nodes import (
    both_ways,
    bound,
    example,
    is_cast,
    is_last_axis,
    is_number,
    is_plain,
    is_pure,
    name_of,
    operands,
    same,
    shape,
)

Match = tuple[Any, ...] | None  # a function of `layers`, and its arguments
_LARGEST_HEAD = 256  # of attention, that every GPU has a kernel for
_ALL = slice(None)


def _uncast(node: Any) -> Any:
    """Through the casts that nothing else reads."""
    while is_cast(node) and len(node.users) == 1:
        node = node.args[0]
    return node


def _is_mean_square(node: Any, x: fx.Node) -> bool:
    given = bound(node, "input dim keepdim") if name_of(node) == "mean" else {}
    if not (given.get("keepdim") and is_last_axis(given.get("dim"), x)) or "dtype" in given:
        return False
    forms = ("pow", (x, 2)), ("mul", (x, x)), ("square", (x,))
    return any(operands(given["input"], name, len(args)) == args for name, args in forms)


def _normalised(node: Any) -> tuple[fx.Node, Any] | None:
    """x and epsilon of `x / sqrt(mean(x^2) + epsilon)`, however that is written."""
    roots = []
    for x, scale in both_ways(node, "mul"):
        power = operands(scale, "pow", 2)
        roots.append((x, power if power and power[1] == -0.5 else operands(scale, "rsqrt", 1)))
    if quotient := operands(node, "div", 2):
        roots.append((quotient[0], operands(quotient[1], "sqrt", 1)))
    for x, root in roots:
        for mean, epsilon in both_ways(root and root[0], "add"):
            is_float = is_number(epsilon) or isinstance(example(epsilon), torch.SymFloat)
            if is_float and is_plain(x) and _is_mean_square(mean, x):
                widened = is_cast(x) and example(x).itemsize >= example(x.args[0]).itemsize
                return x.args[0] if widened else x, epsilon
    return None


def _rms_norm(node: fx.Node) -> Match:
    """With the weight and the casts that follow, so that only its input is saved."""
    inner = _uncast(node.args[0]) if is_cast(node) else node
    if inner is not node and len(inner.users) > 1:
        return None
    for normed, weight in (inner, None), *both_ways(inner, "mul"):
        found = is_plain(weight) and _normalised(_uncast(normed))
        if found and (weight is None or same(shape(weight), shape(found[0])[-1:])):
            return layers.rms_norm, found[0], weight, found[1], example(node).dtype
    return None


def _whole(half: Any, which: int) -> Any:
    """The tensor whose first (0) or second (1) half it is, along the last axis."""
    x, index = operands(half, "getitem", 2) or (None, None)
    if name_of(x) == "chunk":
        given = bound(x, "input chunks dim", dim=0)
        x, fits = given["input"], index == which and is_last_axis(given["dim"], half)
    elif isinstance(index, tuple) and index[:-1] == (...,) and isinstance(index[-1], slice):
        fits = not index[-1].step and (index[-1].stop is None if which else not index[-1].start)
    else:
        return None
    return x if fits and same(shape(x)[-1:], [2 * shape(half)[-1]]) else None


def _rotate_half(node: fx.Node) -> Match:
    """RoPE's `cat((-second, first), -1)`."""
    given = bound(node, "tensors dim", dim=0)
    pieces = given.get("tensors")
    if not (
        isinstance(pieces, list | tuple) and len(pieces) == 2 and is_last_axis(given["dim"], node)
    ):
        return None
    (second,), x = operands(pieces[0], "neg", 1) or [None], _whole(pieces[1], 0)
    return (layers.rotate_half, x) if x and x is _whole(second, 1) and is_plain(x) else None


def _linear(node: Any) -> tuple[Any, ...] | None:
    if name_of(node) != "linear":
        return None
    given = bound(node, "input weight bias", bias=None)
    found = given["input"], given["weight"], given["bias"]
    return found if is_plain(*found) and len(shape(found[1])) == 2 else None


def projections(x: fx.Node) -> tuple[list[fx.Node], tuple[Any, ...]]:
    """Q, and the narrower K and V of grouped heads, whose backward pass is then two products. With
    the arguments of `layers.projections`."""
    found = {
        user: linear for user in sorted(x.users) if (linear := _linear(user)) and linear[0] is x
    }
    if len(found) != 3 or len(shape(x)) != 3:
        return [], ()
    _, weights, biases = map(list, zip(*found.values()))
    q, k, v = (shape(weight)[0] for weight in weights)
    grouped = {*map(type, (q, k, v))} == {int} and q > k == v > 0 and not q % k
    parameters = weights + biases * any(biases)
    learn = all(w and w.op == "placeholder" and example(w).requires_grad for w in parameters)
    joins = grouped and learn and all(example(part).requires_grad for part in found)
    return [*found] * joins, (x, weights, biases if any(biases) else None)


def _activation(node: Any) -> str | None:
    name = name_of(node)
    if name not in ("gelu", "silu", "relu") or not (node.args and is_pure(node)):
        return None
    return "gelu_tanh" if node.kwargs.get("approximate") == "tanh" else name


def _gated_mlp(node: fx.Node) -> Match:
    product, down, bias = _linear(node) or [None] * 3
    for activated, other in both_ways(product, "mul"):
        activation = _activation(activated)
        gate, up = activation and _linear(activated.args[0]), _linear(other)
        if gate and up and gate[0] is up[0] and not (gate[2] or up[2] or bias):
            inner: Any = product, activated, other, activated.args[0]
            if all(len(x.users) == 1 for x in inner) and same(shape(gate[1]), shape(up[1])):
                return layers.gated_mlp, gate[0], gate[1], up[1], down, activation
    return None


def _factor(node: Any) -> tuple[Any, float] | None:
    if (quotient := operands(node, "div", 2)) and is_number(quotient[1]) and quotient[1] > 0:
        return quotient[0], 1 / quotient[1]
    return next(((x, n) for x, n in both_ways(node, "mul") if is_number(n) and n > 0), None)


def _token_slices(node: fx.Node) -> Any:
    """Its index, if that cuts only axes before the last."""
    x, index = operands(node, "getitem", 2) or (None, None)
    if not (isinstance(index, tuple) and all(i is ... or isinstance(i, slice) for i in index)):
        return None
    slices = [i for i in index if i is not ...]
    reaches_last = len(slices) == len(shape(x)) or ... in index[:-1]
    return None if reaches_last and slices[-1] != _ALL else index


def _head_loss(x: fx.Node, options: dict[str, Any]) -> Match:
    """Only where nothing else reads the logits `x`. They may be scaled, capped, cast and cut."""
    indices: list[Any] = []
    classes, scale, cap = shape(x)[-1:], 1.0, None
    while is_plain(x) and len(x.users) == 1 and same(shape(x)[-1:], classes):
        if head := _linear(x):
            return layers.head_loss, *head, indices, scale, cap, options
        if factor := _factor(x):
            x, scale = factor[0], scale * factor[1]
            continue
        if operands(x, "tanh", 1) and cap is None:  # b * tanh(a * x) = b * tanh(a * b * x / b)
            cap = scale
        elif index := _token_slices(x):
            indices.insert(0, index)
        elif not (is_cast(x) or x.target == "contiguous" or (_is_reshape(x) and not indices)):
            return None
        x = x.args[0]  # type: ignore[assignment]
    return None


def _is_reshape(node: Any) -> bool:
    return name_of(node) == "reshape" and example(node).dtype == example(node.args[0]).dtype


def _cross_entropy(node: fx.Node) -> Match:
    names = "input target weight size_average ignore_index reduce reduction label_smoothing"
    given = {name: x for name, x in bound(node, names).items() if x is not None}
    if given.keys() & {"size_average", "reduce"} or not is_plain(given["input"]):
        return None
    logits, options = given["input"], {name: x for name, x in given.items() if name != "input"}
    by_index = len(shape(logits)) == 2 and len(shape(given["target"])) == 1
    head = by_index and "weight" not in given and _head_loss(logits, options)
    return head or (layers.function, "cross_entropy", given)


def _unrepeated(node: Any) -> Any:
    """Keys or values, from `x[:, :, None].expand(...).reshape(...)` for their groups of queries."""
    spread = node.args[0] if _is_reshape(node) else None
    wider = spread.args[0] if spread and name_of(spread) == "expand" else None
    x, index = operands(wider, "getitem", 2) or operands(wider, "unsqueeze", 2) or (None, None)
    if index not in (2, (_ALL, _ALL, None), (_ALL, _ALL, None, _ALL, _ALL)) or len(shape(x)) != 4:
        return None
    (batch, heads, *rest), (*_, count, _, _) = shape(x), shape(spread)
    fits = same(shape(spread), (batch, heads, count, *rest))
    return x if fits and same(shape(node), (batch, heads * count, *rest)) else None


def _attention(node: fx.Node) -> Match:
    given = bound(node, "query key value attn_mask dropout_p is_causal")
    tensors = [given[name] for name in ("query", "key", "value")]
    if not is_plain(*tensors) or any(len(shape(x)) != 4 for x in tensors):
        return None
    if not all(type(n := shape(x)[-1]) is int and n <= _LARGEST_HEAD for x in tensors):
        return None
    mask = not given.get("is_causal") and given.get("attn_mask")
    if mask and (is_causal := masks.is_causal(mask)) is not None:
        given.update(attn_mask=None, is_causal=is_causal)
    key, value = map(_unrepeated, tensors[1:])
    repeated = key and value and same(shape(key)[:3], shape(value)[:3])
    if repeated and same(shape(tensors[0])[:2], shape(tensors[1])[:2]):
        given.update(key=key, value=value, enable_gqa=True)
    return layers.function, "scaled_dot_product_attention", given


def _dropout(node: fx.Node) -> Match:
    """Ours saves a key, and no mask."""
    given = bound(node, "input p training inplace", p=0.5, training=True)
    draws = given["training"] is True and is_number(given["p"]) and 0 < given["p"] < 1
    ours = draws and node.target is F.dropout and not given.get("inplace")
    return (layers.function, "dropout", given) if ours else None


def _max_pool(node: fx.Node) -> Match:
    """Ours saves no indices."""
    given = bound(node, "input kernel_size stride padding dilation ceil_mode return_indices")
    return (layers.function, "max_pool2d", given) if node.target is F.max_pool2d else None


def _global_pool(node: fx.Node) -> Match:
    """PyTorch restrides its result in place, which no plan holds."""
    given = bound(node, "input output_size")
    is_global = given["output_size"] in (1, (1, 1), [1, 1])
    return (layers.spatial_mean, given["input"]) if is_global else None


_BY_LAST_CALL: dict[str | None, Callable[[fx.Node], Match]] = {
    **dict.fromkeys(("to", "mul", "div"), _rms_norm),
    "cat": _rotate_half,
    "linear": _gated_mlp,
    "cross_entropy": _cross_entropy,
    "scaled_dot_product_attention": _attention,
    "dropout": _dropout,
    "max_pool2d": _max_pool,
    "adaptive_avg_pool2d": _global_pool,
}


def match(node: fx.Node) -> Match:
    """The layer that ends at this node."""
    pattern = _BY_LAST_CALL.get(name_of(node))
    return pattern(node) if pattern else None
