"""For vmap: calls that have no batch axis as calls that have one, and axes that need a function."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import UnsupportedError
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Op
from baracuda_core.families.gemm.subscripts import Labels, read

_ADDED = -1  # a label that no equation has


def _again(ops: Ops, op: Op, arguments: Mapping[str, Any], **changes: Any) -> Any:
    """All the results of the same op, with some arguments changed."""
    return ops.apply(op, [changes.get(name, value) for name, value in arguments.items()], True)


def scaled_norm(ops: Ops, op: Op, input: Value, arguments: dict[str, Any]) -> list[Value]:
    """The norm without its weight and bias, then those."""
    parameters = {name: arguments.get(name) for name in ("weight", "bias")}
    if not any(parameters.values()):
        raise UnsupportedError("it has no weight and no bias")
    plain = {"input": input.to(input.dtype.wide), **dict.fromkeys(parameters)}
    h, *statistics = _again(ops, op, arguments, **plain)
    by_channel = input.shape[:2][-1], *(1,) * (input.ndim - 2)
    parameters = {name: x and x.reshape(*by_channel) for name, x in parameters.items()}
    formula = "y = h if weight is None else h * weight; y if bias is None else y + bias"
    return [ops.map(formula, input.dtype, h=h, **parameters), *statistics]


def linear(input: Value, weight: Value, bias: Value | None) -> Value:
    product = input @ (weight.mT if weight.ndim > 1 else weight)
    return product + bias if bias else product


def mm(ops: Ops, input: Value, mat2: Value, out_dtype: DType | None) -> Any:
    return ops.bmm(input.unsqueeze(0), mat2.unsqueeze(0), out_dtype).squeeze(0)


def einsum(ops: Ops, equation: str, operands: list[Value]) -> Any:
    given, result, sizes = read(equation, [operand.shape for operand in operands])
    return contraction(ops, operands, (*given, result), tuple(sizes[label] for label in result))


def contraction(
    ops: Ops,
    operands: list[Value],
    labels: tuple[Labels, ...],
    shape: Shape,
    dtype: DType | None = None,
    ieee: bool = False,
) -> Any:
    """With one more axis, which every operand has."""
    if _ADDED in labels[-1]:
        raise UnsupportedError("it has that axis")
    widened = tuple((_ADDED, *own) for own in labels)
    operands = [x.unsqueeze(0) for x in operands]
    return ops.contract(operands, widened, (1, *shape), dtype, ieee).squeeze(0)


def _patterns(labels: tuple[Labels, ...]) -> list[str]:
    """A label that takes a diagonal is no batch axis."""
    repeated = {label for own in labels for label in own if own.count(label) > 1}
    names = {label: f"axis{i}" for i, label in enumerate(dict.fromkeys(chain(*labels)))}
    return [" ".join("_" if n in repeated else names[n] for n in own) for own in labels]


def einsum_axes(equation: str, operands: list[Spec]) -> dict[str, Any]:
    given, _, _ = read(equation, [operand.shape for operand in operands])
    return {"operands": _patterns(tuple(given))}


def contraction_axes(labels: tuple[Labels, ...]) -> dict[str, Any]:
    *operands, shape = _patterns(labels)
    return {"operands": operands, "shape": shape}


def row_axes(op: Op) -> dict[str, str]:
    """Of a sampler, whose options are numbers or have an entry for each row."""
    options = [parameter.name for parameter in op.of_type("Operand")]
    rows = dict.fromkeys(("logits", "counts", "ids"), "... _")
    return rows | dict.fromkeys(("seeds", *options), "...")
