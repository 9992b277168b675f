"""The ops namespace of a function of scalars, such as attention's mods. It writes nodes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from baracuda_core.base.dtypes import DType, int64
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError
from baracuda_core.base.spec import Spec
from baracuda_core.base.trees import leaves
from baracuda_core.base.value import Value
from baracuda_core.catalog.op import Op, Saved
from baracuda_core.catalog.signature import constant
from baracuda_core.families.map import traits
from baracuda_core.ir import nodes
from baracuda_core.ir.closure import Closure
from baracuda_core.ir.nodes import Node, Nodes
from baracuda_core.planning.inference import AS_THEY_ARE, Inferred, as_value, bind
from baracuda_core.planning.namespace import Namespace


class _Partial(NamedTuple):
    """A tensor with an index for some of its axes, and None for the rest."""

    table: Node
    indices: tuple[Node | None, ...]


class Scalars(Namespace):
    """Each of its Values depends on a parameter, and its data is a node or a _Partial. Any other
    Value or number that they meet becomes an operand."""

    def __init__(self) -> None:
        self.sources: list[Any] = []  # as a Closure's
        self._numbers: dict[Any, int] = {}  # of the operands that are no Python numbers

    def takes(self, values: Any) -> bool:
        return any(isinstance(x, Value) and x.ops is self for x in leaves(values))

    def parameter(self, name: str, dtype: DType, device: str) -> Value:
        return as_value(Spec((), dtype, None, device), self, self._operand(name, name, dtype))

    def closure(self, result: Any) -> Closure:
        if type(result) is bool:
            return Closure(nodes.constant(result, constant(result).dtype), self.sources)
        dtype = result.dtype if isinstance(result, Value) else constant(result).dtype
        return Closure(self._node(result, dtype.wide), self.sources)

    def element(self, x: Value, axis: int, index: Value | int) -> Value:
        """`x` at an index along one axis."""
        if x.ops is self:
            table, indices = x.data
        else:
            table, indices = self._operand(x.data, x, x.dtype.wide), (None,) * x.ndim
        place = [d for d, known in enumerate(indices) if known is None][axis]
        indices = *indices[:place], self._node(index, int64), *indices[place + 1 :]
        left = Spec((*x.shape[:axis], *x.shape[axis + 1 :]), x.dtype, None, x.device)
        made = _Partial(table, indices) if left.shape else nodes.element(table, indices)
        return as_value(left, self, made)

    def apply(self, op: Op, values: Sequence[Any], saved: Saved, out: Any = None) -> list[Any]:
        if op.name in ("max", "min") and isinstance(values[1], Value):
            return [getattr(self, f"{op.name}imum")(*values[:2])]
        is_pointwise = op.formula and not (op.entry.row or op.of_type("Generator"))
        if op.name == "stop_gradient":
            raise ArgumentValueError("detach a tensor before it is indexed, and not after")
        if not (is_pointwise or op.name == "astype"):
            raise ArgumentValueError(
                f"{op.name} is not pointwise, and the function sees one element at a time"
            )
        likes, named = Inferred(op, values).results, bind(op, values, AS_THEY_ARE)
        if is_pointwise:
            results = self._formula(op, named)
        else:
            x = self._node(named["input"], named["input"].dtype.wide)
            results = (
                x if named["dtype"] is named["input"].dtype else nodes.cast(x, named["dtype"]),
            )
        return [
            as_value(Spec((), like.dtype, None, like.device), self, nodes.cast(x, like.dtype.wide))
            for x, like in zip(results, likes)
        ]

    def _formula(self, op: Op, named: dict[str, Any]) -> Nodes:
        """16-bit results keep float32, as within any kernel."""
        call, new = traits.Call(op, named), {}
        defaults = {parameter.name: parameter.default for parameter in op.parameters}
        for k, ((name, dtype), x) in enumerate(zip(call.typed, call.values.values())):
            is_default = type(x) in (int, float) and repr(x) == defaults[name]
            made = nodes.constant(x, dtype) if is_default else self._node(x, dtype)
            new[nodes.operand(k, dtype)] = made
        results = traits.results(call.key)
        if any(x.op == "invalid" for x in nodes.ordered(results)):
            raise ArgumentValueError(f"{op.name} checks its data, which such a function cannot")
        return nodes.substituted(results, new)

    def _node(self, x: Any, dtype: DType) -> Node:
        if not isinstance(x, Value):
            self.sources.append(x)
            return nodes.operand(len(self.sources) - 1, dtype)
        if x.ndim and (x.ops is self or x.size != 1):
            raise ArgumentTypeError(
                f"a tensor of shape {x.shape} stands for a scalar; index each of its axes"
            )
        own = x.data if x.ops is self else self._operand((x.data,), x.reshape(), x.dtype.wide)
        return nodes.cast(own, dtype)

    def _operand(self, key: Any, source: Any, dtype: DType) -> Node:
        if key not in self._numbers:
            self._numbers[key] = len(self.sources)
            self.sources.append(source)
        return nodes.operand(self._numbers[key], dtype)
