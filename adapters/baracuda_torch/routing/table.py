"""Which aten op goes where.

The registry decides most of it. An op that follows PyTorch's serves every overload of that name
whose arguments it takes, and the in-place, `out=` and `_foreach_` forms; its gradient serves
`NAME_backward`. The translations cover aten ops whose signature is no op's.
"""

from functools import cache, partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from baracuda_core import catalog
from baracuda_core.base import paths
from baracuda_core.base.dtypes import float32
from baracuda_core.base.spec import Number
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Op
from baracuda_core.catalog.signature import RUNTIME
from baracuda_core.planning.flat import map_tree
from baracuda_torch.routing.calls import (
    REDUCTIONS,
    TRANSLATIONS,
    Translation,
    decline_if,
    dense,
    gradients,
)
from baracuda_torch.routing.memory import device_of
from baracuda_torch.tensors import OUR_DTYPES

_FAMILIES = (
    *("attention", "embeddings", "fft", "images", "indexing", "linalg", "losses", "memory"),
    *("norms", "pointwise", "products", "reductions", "views", "windows"),
)
_UNDECLARED_VIEWS = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes"}
_NO_COMPUTE = {
    *("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"),
    *("set_", "resize_", "resize_as_", "_efficientzerotensor"),
    *("_local_scalar_dense", "is_pinned", "_pin_memory", "record_stream", "is_same_size"),
    *("_use_cudnn_ctc_loss", "_fused_sdp_choice", "_has_same_storage_numel", "is_set_to"),
}
_ALIASES = {
    "_adaptive_avg_pool2d": "adaptive_avg_pool2d",
    "_adaptive_avg_pool3d": "adaptive_avg_pool3d",
}
# What an argument that we do not take may be, besides its default.
_NEUTRAL = {"layout": torch.strided, "pin_memory": False}


@cache
def is_composite(name: str) -> bool:
    """Whether it is only other aten ops."""
    has = partial(torch._C._dispatch_has_kernel_for_dispatch_key, name)
    own = map(has, ("CPU", "CUDA", "CompositeExplicitAutograd"))
    return has("CompositeImplicitAutograd") and not any(own)


def is_view(func: Any) -> bool:
    return func.is_view or func.overloadpacket.__name__ in _UNDECLARED_VIEWS


def computes(func: Any) -> bool:
    """False for views, allocations and bookkeeping."""
    views = is_view(func) or torch.Tag.inplace_view in func.tags
    return not (views or func.overloadpacket.__name__ in _NO_COMPUTE)


def is_transfer(func: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    name = func.overloadpacket.__name__
    if name == "copy_":
        return isinstance(args[1], Tensor) and args[0].device != args[1].device
    if name == "_to_copy" and (target := kwargs.get("device")):
        return target.type != args[0].device.type or target.index not in (
            None,
            args[0].device.index,
        )
    return False


def _counterpart(name: str) -> Op | None:
    """Random ops stay PyTorch's, so that a seed gives the same draws."""
    name = _ALIASES.get(name, name)
    if name not in catalog.names():
        return None
    op = catalog.find(name)
    own = op.path.is_relative_to(paths.REGISTRY) and not op.entry.serves
    usable = own and not (op.entry.view or op.entry.mutates or op.of_type("Generator"))
    return op if usable and not str(op.entry.reference).startswith("jax") else None


def _renaming(op: Op, arguments: list[Any]) -> dict[str, str] | None:
    """aten's names -> ours. None if the op would lack an argument, or miss one with no default."""
    names = {a.name: a.name for a in arguments if a.name in op.names}
    subject = "input" if "input" in op.names else op.names[0]
    if any(a.name == "self" for a in arguments) and subject not in names:
        names.setdefault("self", subject)
    lacking = any(p.default is None and p.name not in names.values() for p in op.parameters)
    missed = any(a.name not in names and not a.has_default_value() for a in arguments)
    return None if lacking or missed else names


def _unread(op: Op, names: dict[str, str]) -> list[str]:
    runtime = {parameter.name for parameter in op.parameters if parameter.keying == RUNTIME}
    return [theirs for theirs, ours in names.items() if ours in runtime]


def _kind(value: Any) -> str:
    """Of a tensor or a number."""
    return value.dtype.kind if isinstance(value, Value | Number) else type(value).__name__


def _ours(op: Op, names: dict[str, str], schema: list[Any], given: dict[str, Any]) -> Any:
    arguments: dict[str, Any] = {}
    for a in schema:
        value = given[a.name]
        if a.name not in names:
            decline_if(isinstance(value, Value))
            decline_if(value != a.default_value and value != _NEUTRAL.get(a.name, a.default_value))
        elif a.name == "reduction" and isinstance(value, int):
            arguments[a.name] = REDUCTIONS[value]
        elif value is not None and not (a.name == "stride" and value == []):
            arguments[names[a.name]] = value
    if "device" in op.names:
        arguments["device"] = device_of("cpu", arguments)
    if arguments.get("dtype", float32).kind != "float":  # we truncate later than aten
        numbers = (x for x in arguments.values() if not isinstance(x, Value))
        decline_if("float" in map(_kind, numbers))
    if torch.get_default_dtype() != torch.float32 and "dtype" not in arguments:
        first = next(iter(given.values()))  # where we would make float32
        decline_if(not isinstance(first, Value) or _kind(first) != "float")
    return arguments


def _forward(schema: Any, op: Op) -> Translation | None:
    inputs = [a for a in schema.arguments if not a.is_out]
    targets = [a.name for a in schema.arguments if a.alias_info and a.alias_info.is_write]
    if (names := _renaming(op, inputs)) is None:
        return None
    if any(isinstance(r.type, torch.BoolType) for r in schema.returns):  # ours give tensors
        return None
    count = len(schema.returns)
    fixed = {"return_indices": True} if "return_indices" in op.names else {}
    if count > len(op.entry.outputs) or (count > 1 and op.entry.dynamic_size):
        return None

    def forward(ops: Ops, /, **given: Any) -> Any:
        out = [given[name] for name in targets]
        arguments = _ours(op, names, inputs, given)
        made = getattr(ops, op.name)(**arguments, **fixed, out=out or None)
        made = tuple(made) if isinstance(made, tuple) else (made,)
        decline_if(len(made) != count)
        return (*(out or made),) if count > 1 else (out or made)[0]

    return Translation(forward, _unread(op, names))


def _backward(schema: Any, op: Op) -> Translation | None:
    grad, *rest = schema.arguments
    inputs = [a for a in rest if a.name not in op.results]
    names = _renaming(op, inputs)
    if names is None or schema.is_mutable or len(schema.returns) != 1 or not op.differentiable:
        return None

    def backward(ops: Ops, /, **given: Any) -> Any:
        arguments, wanted = _ours(op, names, inputs, given), {op.names[0]: True}
        return gradients(op.name, given[grad.name], wanted, {}, **arguments)[0]

    return Translation(backward)


def _foreach(schema: Any, op: Op) -> Translation | None:
    """Only lists that are alike, so that all their calls are served if the first is."""
    if not op.formula or any(a.is_out for a in schema.arguments):
        return None
    if not len(op.operands) <= len(schema.arguments) <= len(op.names):
        return None

    def foreach(ops: Ops, /, **given: Any) -> Any:
        first = next(iter(given.values()))
        decline_if(not isinstance(first, list) or not first or _kind(first[0]) != "float")
        columns = [v if isinstance(v, list) else [v] * len(first) for v in given.values()]
        decline_if(any(len(column) != len(first) for column in columns))
        for value, column in zip(given.values(), columns):
            for x, like in zip(column, first):
                if isinstance(x, Value) and isinstance(value, list):
                    decline_if(x.shape != like.shape or 0 in like.strides)
                    decline_if((x.dtype, x.device) != (first[0].dtype, first[0].device))
                else:
                    decline_if(x.ndim if isinstance(x, Value) else _kind(x) == "complex")
        function, in_place = getattr(ops, op.name), schema.is_mutable
        made = [
            function(**dict(zip(op.names, row)), out=row[0] if in_place else None)
            for row in zip(*columns)
        ]
        return None if in_place else made

    names = {a.name: name for a, name in zip(schema.arguments, op.names)}
    return Translation(foreach, _unread(op, names))


def _derived(func: Any) -> Translation | None:
    name = func.overloadpacket.__name__.removesuffix("_")
    forms = (
        (name, _forward),
        (name.removesuffix("_backward"), _backward),
        (name.removeprefix("_foreach_"), _foreach),
    )
    for stem, make in forms:
        if op := _counterpart(stem):
            return make(func._schema, op)
    return None


def _stated(func: Any) -> Translation | None:
    return TRANSLATIONS.get(func.name().removeprefix("aten::"))


def _copying(func: Any) -> Translation | None:
    """NAME_copy is a copy of the view NAME."""
    view = TRANSLATIONS.get(func.name().removeprefix("aten::").replace("_copy", ""))
    if not view or torch.Tag.view_copy not in func.tags:
        return None

    def copying(ops: Ops, /, **given: Any) -> Any:
        return map_tree(lambda x: dense(ops.astype(x, x.dtype)), view.function(ops, **given))

    return Translation(copying)


def _writing(schema: Any) -> Translation | None:
    """The in-place or `out=` form of a stated translation with one result, which it copies."""
    targets = [a.name for a in schema.arguments if a.alias_info and a.alias_info.is_write]
    inputs = {a.name: a.type for a in schema.arguments if not a.is_out}
    name = schema.name.removeprefix("aten::")
    name = name.replace("__i", "__") if name.endswith("__") else name.removesuffix("_")
    if len(targets) != 1 or len(schema.returns) != 1 or not hasattr(torch.ops.aten, name):
        return None
    packet = getattr(torch.ops.aten, name)
    forms = (getattr(packet, overload) for overload in packet.overloads())
    alike = (f for f in forms if {a.name: a.type for a in f._schema.arguments} == inputs)
    if not (stated := next(filter(None, map(_stated, alike)), None)):
        return None

    def writing(ops: Ops, /, **given: Any) -> Any:
        made, out = stated.function(ops, **{n: given[n] for n in inputs}), given[targets[0]]
        decline_if(not isinstance(made, Value) or not isinstance(out, Value))
        decline_if((made.shape, made.dtype, made.device) != (out.shape, out.dtype, out.device))
        return ops.astype(made, out.dtype, out=out)

    return Translation(writing, stated.unread)


@cache
def translation_of(func: Any) -> Translation | None:
    if not isinstance(func, torch._ops.OpOverload) or func.namespace != "aten":
        return None
    for module in _FAMILIES:
        import_module(f"{__package__}.{module}")
    return _stated(func) or _writing(func._schema) or _copying(func) or _derived(func)


@cache
def defaults_of(func: Any) -> dict[str, Any]:
    return {a.name: a.default_value for a in func._schema.arguments}


def arguments_of(func: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """All of a call's, in the order of its schema."""
    defaults = defaults_of(func)
    return {**defaults, **dict(zip(defaults, args)), **kwargs}


def translated(ops: Ops, func: Any, arguments: dict[str, Any]) -> Any:
    """The results of an aten call whose tensors are Values."""
    translation = translation_of(func)
    assert translation
    own = {name: _as_ours(value) for name, value in arguments.items()}
    return translation.function(ops, **own)


def _as_ours(value: Any) -> Any:
    if isinstance(value, torch.dtype):
        decline_if(value not in OUR_DTYPES)
        return OUR_DTYPES[value]
    return [*value] if isinstance(value, tuple | list) else value
