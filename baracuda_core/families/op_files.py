"""Inference, planners and gradient of every user's op."""

from collections.abc import Mapping, Sequence
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import ArgumentTypeError, RegistryError, require
from baracuda_core.base.spec import Spec
from baracuda_core.base.trees import leaves
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog import limits
from baracuda_core.catalog.op import Op
from baracuda_core.catalog.op_files.definition import Definition
from baracuda_core.catalog.op_files.entries import KEPT
from baracuda_core.catalog.op_files.shapes import Sizes, matched

Arguments = Mapping[str, Any]


def _settled(definition: Definition, arguments: Arguments) -> tuple[DType, Sizes]:
    sizes = matched(definition.inputs, {name: arguments[name] for name in definition.names})
    return arguments[definition.typed[0]].dtype, sizes


def _one_or_all(results: Sequence[Any]) -> Any:
    return results[0] if len(results) == 1 else results


def infer(arguments: Arguments, *, definition: Definition) -> Any:
    dtype, sizes = _settled(definition, arguments)
    for name, pattern in definition.inputs.items():
        if (given := arguments[name].dtype) is not (wanted := pattern.dtype or dtype):
            raise ArgumentTypeError(f"'{name}' has dtype {given}; convert it to {wanted}")
    shapes = {name: sizes.shape(pattern) for name, pattern in definition.outputs.items()}
    for name, shape in shapes.items():
        require(all(size >= 0 for size in shape), f"'{name}' would have a negative size")
        fits = limits.extent(shape) <= limits.ELEMENTS
        require(fits, f"'{name}' would have more than {limits.ELEMENTS:,} elements")
    return _one_or_all([Spec(shapes[n], p.dtype or dtype) for n, p in definition.outputs.items()])


def _tensors(arguments: Arguments) -> dict[str, Ref]:
    return {n.removeprefix(KEPT): value for n, value in arguments.items() if isinstance(value, Ref)}


def plan(
    p: Builder, arguments: Arguments, outputs: Sequence[Ref], *, definition: Definition
) -> None:
    dtype, sizes = _settled(definition, arguments)
    tensors = {**_tensors(arguments), **dict(zip(definition.outputs, outputs))}
    assert definition.forward
    definition.forward.add_to(p, dtype, tensors, sizes)


def reference(
    op: Op, ops: Ops, arguments: Arguments, *, definition: Definition, most_elements: int
) -> Any:
    """In the arguments' own precision, or in float32 where theirs is less."""
    dtype, sizes = _settled(definition, arguments)
    widened = {name: arguments[name].to(arguments[name].dtype.wide) for name in definition.inputs}
    with definition.field("reference"):
        try:
            made = definition.reference(
                {**sizes.values, **widened, "T": dtype.wide}, ops, most_elements
            )
        except (TypeError, ValueError, IndexError, ArithmeticError) as error:
            raise RegistryError(str(error)) from None
        results = list(leaves(made))
        if len(results) != len(definition.outputs) or not all(
            isinstance(r, Value) for r in results
        ):
            raise RegistryError(
                f"it must give a tensor for each of {', '.join(definition.outputs)}"
            )
        for result, (name, pattern) in zip(results, definition.outputs.items()):
            if result.shape != (shape := sizes.shape(pattern)):
                raise RegistryError(f"it gives {name} the shape {result.shape}, not {shape}")
    wanted = [pattern.dtype or dtype for pattern in definition.outputs.values()]
    # The op that `check` compares with keeps the precision that it computed in.
    exact = op.entry.serves
    return _one_or_all(
        [r if exact and r.dtype.inexact and d.inexact else r.to(d) for r, d in zip(results, wanted)]
    )


def gradient(
    op: Op, ops: Ops, arguments: Arguments, *, definition: Definition, backward: Op, **results: Any
) -> dict[str, Value]:
    first, *others = op.results
    scope = {**arguments, f"grad_{first}": results.get("grad")}
    scope.update({f"grad_{name}": results.get(f"grad_{name}") for name in others})
    scope.update({KEPT + name: results.get(name) for name in op.results})
    made = ops.apply(backward, [scope[name] for name in backward.names], False)
    return dict(zip(definition.sources, made))


def infer_backward(arguments: Arguments, *, definition: Definition) -> Any:
    sources = [arguments[name] for name in definition.sources]
    return _one_or_all([Spec(source.shape, source.dtype) for source in sources])


def plan_backward(
    p: Builder, op: Op, arguments: Arguments, outputs: Sequence[Ref], *, definition: Definition
) -> None:
    dtype, sizes = _settled(definition, arguments)
    assert definition.backward
    tensors = {**_tensors(arguments), **dict(zip(op.results, outputs))}
    definition.backward.add_to(p, dtype, tensors, sizes)
