"""Checking a call and inferring its results. It is pure, and takes symbolic sizes."""

from collections.abc import Callable, Sequence
from typing import Any

from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import (
    ArgumentTypeError,
    ArgumentValueError,
    BaracudaError,
    RegistryError,
)
from baracuda_core.base.spec import Spec, View
from baracuda_core.base.value import Value
from baracuda_core.catalog.op import Op, Saved
from baracuda_core.catalog.signature import Leaves, constant
from baracuda_core.planning.namespace import Namespace, leaves, map_leaves

AS_GIVEN = Leaves(lambda tensor: tensor, constant)
AS_THEY_ARE = Leaves(lambda tensor: tensor, lambda number: number)


def blame(op: Op, error: BaracudaError) -> BaracudaError:
    """Puts the op's name before the message."""
    if not isinstance(error, RegistryError) and not str(error).startswith(f"{op.name}: "):
        error.args = (f"{op.name}: {error}",)
    return error


def bind(op: Op, values: Sequence[Any], make: Leaves) -> dict[str, Any]:
    return {p.name: p.bind(value, make) for p, value in zip(op.parameters, values)}


class Inferred:
    """A valid call: `arguments` by name, and a Spec, a list or None for each of `op.results`."""

    __slots__ = ("arguments", "device", "dtype", "op", "results", "tensors")

    def __init__(self, op: Op, values: Sequence[Any], make: Leaves = AS_GIVEN) -> None:
        self.op = op
        self.tensors: list[tuple[str, Any]] = []
        try:
            self.arguments = bind(op, values, make)
            self.device = self._common_device()
            source = op.entry.dtype_from
            if source != "output":
                self.dtype = self._checked_dtype(source)
            if not op.formula:  # whose `kind` is that of the dtype that it computes in
                op.check(self.arguments, "" if source == "output" else self.dtype.kind)
            self.results = self._infer()
            if source == "output":
                self.dtype = self._served("the result", next(leaves(self.results)).dtype)
        except BaracudaError as error:
            raise blame(op, error) from None

    def scope(self) -> dict[str, Any]:
        """What a hook may ask for."""
        return {**self.arguments, "op": self.op, "arguments": self.arguments}

    @property
    def gives_views(self) -> bool:
        """Either all results are views, or none is."""
        return isinstance(next(leaves(self.results), None), View)

    def viewed(self, view: View) -> Any:
        """A result of a call on Refs."""
        return self.tensors[view.base][1].view(view.shape, view.strides, view.offset, view.dtype)

    def _common_device(self) -> str:
        device, first = None, ""
        for name in self.op.dynamic:
            value = self.arguments[name]
            for tensor in value if type(value) is list else (value,):
                if not isinstance(tensor, Spec):
                    continue
                self.tensors.append((name, tensor))
                # As in PyTorch, a 0-d tensor on the CPU may join tensors on a GPU.
                may_join = not tensor.shape or name in self.op.entry.from_host
                if tensor.device == device or (tensor.device == "cpu" and may_join):
                    continue
                if device is not None:
                    raise ArgumentValueError(
                        f"'{name}' is on {tensor.device} but '{first}' is on {device}; "
                        "move them to one device"
                    )
                device, first = tensor.device, name
        asked = self.arguments.get("device")
        if device and asked and asked != device:
            raise ArgumentValueError(f"'device' is {asked} but '{first}' is on {device}")
        return device or asked or "cpu"

    def _checked_dtype(self, source: str | None) -> DType:
        if source == "promoted" or (source is None and self.op.formula):
            names = self.op.promotes
            operands = [leaf for name in names for leaf in leaves(self.arguments[name])]
            if not operands:
                raise ArgumentValueError(f"'{names[0]}' is empty; pass at least one tensor")
            return self._served(" with ".join(map(repr, names)), dtypes.result_type(operands))
        name = source or self.op.dynamic[0]
        if (tensor := next(leaves(self.arguments[name]), None)) is None:
            raise ArgumentValueError(f"'{name}' is empty; pass at least one tensor")
        return self._served(repr(name), tensor.dtype)

    def _served(self, what: str, dtype: DType) -> DType:
        if dtype not in self.op.dtypes:
            served = ", ".join(map(str, self.op.dtypes))
            raise ArgumentTypeError(f"{what} has dtype {dtype}; convert it to one of {served}")
        return dtype

    def _infer(self) -> list[Any]:
        if self.op.infer:
            results = self.op.infer(self.scope())
        else:
            shapes = ShapesOnly()
            arguments = {n: shapes.adopt(value) for n, value in self.arguments.items()}
            scope = {**arguments, "op": self.op, "ops": shapes, "arguments": arguments}
            made = self.op.composite(scope)
            results = map_leaves(lambda value: Spec(value.shape, value.dtype), made)
        results = list(results) if len(self.op.results) > 1 else [results]
        if self.op.entry.view and any(s < 0 for view in leaves(results) for s in view.strides):
            # PyTorch aborts on such a view.
            results[:] = map_leaves(lambda view: Spec(view.shape, view.dtype), results)
        for spec in leaves(results):
            spec.device = self.device
        return results


class ShapesOnly(Namespace):
    def adopt(self, tree: Any) -> Any:
        if type(tree) is list:
            return [self.adopt(item) for item in tree]
        return as_value(tree, self) if isinstance(tree, Spec) else tree

    def apply(self, op: Op, values: Sequence[Any], saved: Saved, out: Any = None) -> list[Any]:
        results: list[Any] = self.adopt(Inferred(op, values).results)
        return results


def as_value(spec: Spec, ops: Namespace, data: Any = None) -> Value:
    value = Value.copied(spec)
    value.ops, value.data = ops, data
    return value


def infer(op: Op, values: Sequence[Any], describe: Callable[[Any], Spec]) -> Inferred:
    """For a framework's own tensors, which may be fake or traced."""
    return Inferred(op, values, Leaves(describe, constant))
