"""Inference, planners and gradient of every user's op. Its Definition is among the op's traits."""

from collections.abc import Mapping, Sequence
from typing import Any

from baracuda_core.api.core_front import CORE
from baracuda_core.api.pullback import vjp
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import ArgumentTypeError, RegistryError, require
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Op
from baracuda_core.custom import limits
from baracuda_core.custom.definition import Definition
from baracuda_core.custom.shapes import Sizes, matched
from baracuda_core.planning.namespace import Namespace, leaves

Arguments = Mapping[str, Any]
KEPT = "grad__"  # marks an output among the backward pass's parameters, where `out` is taken


def _settled(op: Op, arguments: Arguments) -> tuple[Definition, DType, Sizes]:
    found: Definition = op.traits["definition"]
    sizes = matched(found.inputs, {name: arguments[name] for name in found.names})
    return found, arguments[found.typed[0]].dtype, sizes


def _one_or_all(results: Sequence[Any]) -> Any:
    return results[0] if len(results) == 1 else results


def infer(op: Op, arguments: Arguments) -> Any:
    found, dtype, sizes = _settled(op, arguments)
    for name, pattern in found.inputs.items():
        if (given := arguments[name].dtype) is not (wanted := pattern.dtype or dtype):
            raise ArgumentTypeError(f"'{name}' has dtype {given}; convert it to {wanted}")
    shapes = {name: sizes.shape(pattern) for name, pattern in found.outputs.items()}
    for name, shape in shapes.items():
        require(all(size >= 0 for size in shape), f"'{name}' would have a negative size")
        fits = limits.extent(shape) <= limits.ELEMENTS
        require(fits, f"'{name}' would have more than {limits.ELEMENTS:,} elements")
    return _one_or_all([Spec(shapes[n], p.dtype or dtype) for n, p in found.outputs.items()])


def _tensors(arguments: Arguments) -> dict[str, Ref]:
    return {n.removeprefix(KEPT): value for n, value in arguments.items() if isinstance(value, Ref)}


def plan(p: Builder, op: Op, arguments: Arguments, outputs: Sequence[Ref]) -> None:
    found, dtype, sizes = _settled(op, arguments)
    tensors = {**_tensors(arguments), **dict(zip(found.outputs, outputs))}
    found.forward.add_to(p, dtype, tensors, sizes)


def reference(op: Op, ops: Ops, arguments: Arguments) -> Any:
    """In the arguments' own precision, or in float32 where theirs is less."""
    found, dtype, sizes = _settled(op, arguments)
    widened = {name: arguments[name].to(arguments[name].dtype.wide) for name in found.inputs}
    most = op.traits.get("most_elements", limits.ELEMENTS)
    with found.field("reference"):
        try:
            made = found.reference({**sizes.values, **widened, "T": dtype.wide}, ops, most)
        except (TypeError, ValueError, IndexError, ArithmeticError) as error:
            raise RegistryError(str(error)) from None
        results = list(leaves(made))
        if len(results) != len(found.outputs) or not all(isinstance(r, Value) for r in results):
            raise RegistryError(f"it must give a tensor for each of {', '.join(found.outputs)}")
        for result, (name, pattern) in zip(results, found.outputs.items()):
            if result.shape != (shape := sizes.shape(pattern)):
                raise RegistryError(f"it gives {name} the shape {result.shape}, not {shape}")
    wanted = [pattern.dtype or dtype for pattern in found.outputs.values()]
    # The op that `check` compares with keeps the precision that it computed in.
    exact = op.entry.serves
    return _one_or_all(
        [r if exact and r.dtype.inexact and d.inexact else r.to(d) for r, d in zip(results, wanted)]
    )


def gradient(op: Op, ops: Namespace, arguments: Arguments, **results: Any) -> dict[str, Value]:
    found, backward = op.traits["definition"], op.traits["backward"]
    first, *others = op.results
    scope = {**arguments, f"grad_{first}": results.get("grad")}
    scope.update({f"grad_{name}": results.get(f"grad_{name}") for name in others})
    scope.update({KEPT + name: results.get(name) for name in op.results})
    made = ops.apply(backward, [scope[name] for name in backward.names], False)
    return dict(zip(found.sources, made))


def infer_backward(op: Op, arguments: Arguments) -> Any:
    sources = [arguments[name] for name in op.traits["definition"].sources]
    return _one_or_all([Spec(source.shape, source.dtype) for source in sources])


def plan_backward(p: Builder, op: Op, arguments: Arguments, outputs: Sequence[Ref]) -> None:
    found, dtype, sizes = _settled(op, arguments)
    assert found.backward is not None
    tensors = {**_tensors(arguments), **dict(zip(op.results, outputs))}
    found.backward.add_to(p, dtype, tensors, sizes)


def backward_on_host(op: Op, arguments: Arguments) -> Any:
    found: Definition = op.traits["definition"]
    _, pullback = vjp(CORE, op.traits["exact"], [arguments[name] for name in found.names], None)
    grads = pullback(*(arguments[f"grad_{name}"] for name in found.sinks))
    return _one_or_all([grad.numpy() for grad in grads])
