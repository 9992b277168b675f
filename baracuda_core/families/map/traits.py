"""What a formula op's entry makes of one call."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from baracuda_core import catalog
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.dtypes import DType
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.catalog.op import Op, evaluated
from baracuda_core.catalog.signature import constant
from baracuda_core.ir import nodes
from baracuda_core.ir.formula import ROW_LENGTH, Definition, Reader, Statics, Typed, scope_of
from baracuda_core.ir.functions import is_function
from baracuda_core.ir.nodes import Node, Nodes

Arguments = Mapping[str, Any]
_LARGEST = {
    dtypes.float16: (2 - 2.0**-10) * 2.0**15,
    dtypes.bfloat16: (2 - 2.0**-7) * 2.0**127,
    dtypes.float32: (2 - 2.0**-23) * 2.0**127,
    dtypes.float64: (2 - 2.0**-52) * 2.0**1023,
}


def common_dtype(op: Op, arguments: Arguments) -> DType:
    values = (arguments[name] for name in op.promotes)
    common: DType = arguments.get("dtype") or dtypes.result_type(
        value if value is None or isinstance(value, Spec) else constant(value) for value in values
    )
    rules = op.entry.result
    if "float" in rules and not common.inexact:
        exact = evaluated(op.entry.keeps_integers_if, arguments)
        return common if exact else dtypes.float32
    return dtypes.int64 if "number" in rules and common == "bool" else common


def result_dtype(op: Op, common: DType) -> DType:
    for rule in op.entry.result:
        if found := {"bool": dtypes.bool_, "real": common.real, "complex": common.complex}.get(
            rule
        ):
            return found
    return common


def row_axes(op: Op, arguments: Arguments, rank: int) -> Shape:
    """In rising order. A 0-d tensor's row is one element, along an axis before its first."""
    if not op.entry.row:
        return ()
    axes = evaluated(op.entry.row, arguments)
    found = geometry.axes([axes] if isinstance(axes, int) else axes, rank)
    return tuple(sorted(d - max(rank, 1) for d in found))


def dtype_statics(common: DType) -> Statics:
    narrow, epsilon = common.wide is not common, common.inexact and common.wide.eps
    found = {"narrow": narrow, "largest": _LARGEST.get(common), "epsilon": epsilon}
    return ("promoted", common.name), *found.items()


def _defined(name: str) -> Definition | None:
    """Any formula op may be called in another's formula."""
    if is_function(name) or name not in catalog.names() or not (op := catalog.find(name)).formula:
        return None
    return Definition(op.formula, lambda *a, **k: dict(zip(op.names, op.arguments(*a, **k))))


class Call:
    """`values` are the operands of its nodes: tensors and numbers, with any row's length last.

    A static float is among them, so that a new value takes a new plan but no new kernel.
    """

    def __init__(self, op: Op, arguments: Arguments, compute: DType | None = None) -> None:
        self.op, self.common = op, (common := common_dtype(op, arguments))
        self.compute = compute or common.wide
        self.values: dict[str, Any] = {}
        typed, statics, rounded, numbers = [], [], [], []
        rounds = op.entry.rounds_operands and common.wide is not common
        for name, value in arguments.items():
            if value is None or not (name in op.dynamic or type(value) is float):
                statics.append((name, None if type(value) is tuple else value))
                continue
            like = value if isinstance(value, Spec) else constant(value)
            own = name in op.operands and name not in op.promotes
            self.values[name] = value
            typed.append((name, like.dtype.wide if own else self.compute))
            rounded += (
                [name] if rounds and not own and (like.weak or like.dtype is not common) else []
            )
            numbers += [name] if like.weak else []
        self.typed, self.rounded = (*typed,), (*rounded,)
        self.statics = (*statics, ("numbers", (*numbers,)))
        shapes = {name: x.shape for name, x in self.values.items() if isinstance(x, Spec)}
        self.shape = geometry.broadcast_shapes(**shapes)
        self.row = row_axes(op, arguments, len(self.shape))
        if self.row:
            self.values[ROW_LENGTH] = geometry.length_along(self.shape or (1,), self.row)
            self.typed += ((ROW_LENGTH, self.compute.real),)

    @property
    def key(self) -> tuple[Op, Typed, Statics, tuple[str, ...], DType, DType]:
        """All that its nodes depend on."""
        return self.op, self.typed, self.statics, self.rounded, self.common, self.compute


def reader(key: Any, **more: Node) -> Reader:
    _, typed, statics, rounded, common, compute = key
    scope = scope_of(typed, dtype_statics(common) + statics) | more
    # PyTorch compares in the promoted dtype, however narrow.
    scope.update((name, nodes.cast(nodes.cast(scope[name], common), compute)) for name in rounded)
    return Reader(scope, compute, _defined)


@lru_cache(maxsize=4096)
def results(key: Any) -> Nodes:
    """The outputs, then the variables that the entry saves."""
    formula = reader(key)
    return *formula.results(key[0].formula), *(formula.scope[name] for name in key[0].entry.saved)
