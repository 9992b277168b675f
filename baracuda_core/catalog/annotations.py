"""What each kind of hook is offered, and whether its annotations admit that."""

import types
import typing
from collections.abc import Iterator
from typing import Any

import numpy as np

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import DType
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Value
from baracuda_core.catalog.hooks import Hook
from baracuda_core.catalog.op import Op, Sku

Kinds = tuple[type, ...]  # that a value may have; none, where any will do
_TENSORS = {
    "infer": Spec,
    "batch": Spec,
    "row": Spec,
    "keeps": Spec,
    "planner": Ref,
    "function": np.ndarray,
}
_CLASSES: dict[str, type] = {"None": types.NoneType, "dtype": DType, "device": str}
_CLASSES |= {"bool": bool, "int": int, "float": float, "str": str, "ints": tuple, "floats": tuple}
_CLASSES |= {"Tensors": list, "Operands": list}


def offered(op: Op, field: str) -> dict[str, Kinds]:
    tensor = _TENSORS.get(field, Value)
    found: dict[str, Kinds] = {"op": (Op,), "arguments": (dict,)}
    for p in op.parameters:
        size = op.entry.dynamic_size
        if "Generator" in p.types or (size and size.parameter == p.name):  # the front fills these
            p = p._replace(types=tuple(kind for kind in p.types if kind != "None"))
        if size and size.parameter == p.name and "Tensor" in p.types:  # which only `count` sees
            read = field == "dynamic_size"
            p = p._replace(types=tuple(kind for kind in p.types if (kind == "Tensor") == read))
        found[p.name] = (
            ()
            if {"Any", "Function"} & {*p.types}
            else (*(_CLASSES.get(k, tensor) for k in p.types),)
        )
    if field in ("gradient", "saved_gradient"):
        results = "grad", *op.results, *(f"grad_{name}" for name in op.results[1:])
        found |= dict.fromkeys(results, ())
        found |= {f"{n}_spec": found[n] for n in (*op.names, *op.results, "arguments")}
        return found | {"ops": (), "needs": (), "wanted": (list,)}
    more: dict[str, dict[str, Kinds]] = {
        "planner": {"p": (Builder,), "sku": (Sku,), "outputs": (list,), "ops": ()}
        | dict.fromkeys(op.results, ()),
        "function": {"specs": (list,)},
        "composite": {"ops": ()},
        "dynamic_size": {"ops": ()},
        "keeps": {"wanted": (list,)},
    }
    return found | more.get(field, {})


def _admits(annotation: Any, kind: type) -> bool:
    origin, parts = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin is typing.Literal:
        return kind in map(type, parts)
    if origin in (typing.Union, types.UnionType):
        return any(_admits(part, kind) for part in parts)
    return origin is Any or issubclass(kind, origin) or (kind, origin) == (int, float)


def contradictions(hook: Hook, given: dict[str, Kinds]) -> Iterator[str]:
    hints = typing.get_type_hints(hook.function)
    for name in (*hook.names, *hook.traits):
        if name not in hints or (name == "op" and hints[name] is Any):
            yield f"{name!r} needs its type as an annotation"
        elif refused := [k.__name__ for k in given.get(name, ()) if not _admits(hints[name], k)]:
            yield f"{name!r} may be a {' or a '.join(refused)}, which its annotation does not admit"
