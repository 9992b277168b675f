"""What a formula op's entry makes of one call."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from baracuda_core import catalog
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.dtypes import DType
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Value
from baracuda_core.catalog.op import Op, evaluated
from baracuda_core.catalog.signature import constant, is_symbolic
from baracuda_core.ir import nodes, promotion
from baracuda_core.ir.formula import ROW_LENGTH, Definition, Reader, Statics, Typed, scope_of
from baracuda_core.ir.functions import is_function
from baracuda_core.ir.loops import kept_shape
from baracuda_core.ir.nodes import Node, Nodes
from baracuda_core.ir.operands import Operand, seen_as

Arguments = Mapping[str, Any]
_LARGEST = {
    dtypes.float16: (2 - 2.0**-10) * 2.0**15,
    dtypes.bfloat16: (2 - 2.0**-7) * 2.0**127,
    dtypes.float32: (2 - 2.0**-23) * 2.0**127,
    dtypes.float64: (2 - 2.0**-52) * 2.0**1023,
}


_NOTHING: Arguments = {}
TOTALS = ("divisor", "average")  # the last saved results, if samples have shares in a mean


class Rows(NamedTuple):
    """What an entry's `row` function makes of a call, whose arguments it checks.

    A `total` is the sum of the formula's results, `over` a number. In a `weighted` one, each result
    adds that number times the variable `share` to the divisor.
    """

    axes: Sequence[int] = ()
    shapes: Mapping[str, Shape] = _NOTHING  # of operands, as the formula sees them
    arguments: Arguments = _NOTHING  # in the place of the call's
    reduced: Shape | None = None  # the output's shape, if there is one result for each row
    total: bool = False
    over: float = 1
    weighted: bool = False

    def from_end(self, rank: int) -> Shape:
        """In rising order. A 0-d tensor's row is one element, along an axis before its first."""
        return tuple(sorted(d - max(rank, 1) for d in geometry.axes(self.axes, rank)))


def common_dtype(op: Op, arguments: Arguments) -> DType:
    values = (arguments[name] for name in op.promotes)
    common: DType = arguments.get("dtype") or dtypes.result_type(
        value if value is None or isinstance(value, Spec) else constant(value) for value in values
    )
    rules = op.entry.result
    if "double" in rules:
        return dtypes.complex128 if common.kind == "complex" else dtypes.float64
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


def rows_of(op: Op, arguments: Arguments) -> Rows:
    if op.rows:
        found: Rows = op.rows({**arguments, "op": op, "arguments": arguments})
        return found
    axes = evaluated(op.entry.row, arguments) if op.entry.row else ()
    return Rows([axes] if isinstance(axes, int) else axes)


def reshaped(x: Any, shape: Shape) -> Any:
    """A tensor that the backward pass did not keep is a Value with no data."""
    if x is None or x.shape == shape:
        return x
    real = isinstance(x, Ref) or (isinstance(x, Value) and x.data is not None)
    return x.reshape(*shape) if real else Spec(shape, x.dtype)


def dtype_statics(common: DType) -> Statics:
    narrow, epsilon = common.wide is not common, common.inexact and common.wide.eps
    found = {"narrow": narrow, "largest": _LARGEST.get(common), "epsilon": epsilon}
    return ("promoted", common.name), *found.items()


def _defined(name: str) -> Definition | None:
    """A formula op may be called in another's formula, unless a hook reshapes its operands."""
    if is_function(name) or name not in catalog.names():
        return None
    op = catalog.find(name)
    if not op.formula or op.rows or op.entry.serves:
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
        self.rows = rows = rows_of(op, arguments)
        for name, value in {**arguments, **rows.arguments}.items():
            if value is None or not (name in op.dynamic or type(value) is float):
                value = int(value) if is_symbolic(value) else value
                statics.append((name, None if type(value) is tuple else value))
                continue
            like = value if isinstance(value, Spec) else constant(value)
            own = name in op.operands and name not in op.promotes
            self.values[name] = reshaped(value, rows.shapes[name]) if name in rows.shapes else value
            typed.append((name, like.dtype.wide if own else self.compute))
            rounded += (
                [name] if rounds and not own and (like.weak or like.dtype is not common) else []
            )
            numbers += [name] if like.weak else []
        self.typed, self.rounded = (*typed,), (*rounded,)
        self.statics = (*statics, ("numbers", (*numbers,)), ("weighted", rows.weighted))
        shapes = {name: x.shape for name, x in self.values.items() if isinstance(x, Spec)}
        self.shape = geometry.broadcast_shapes(**shapes)
        self.row = rows.from_end(len(self.shape))
        if rows.total:
            self._add("count", rows.over, self.compute.real)
        if self.row:
            length = geometry.length_along(self.shape or (1,), self.row)
            self._add("row_end", length, dtypes.int64)
            self._add(ROW_LENGTH, length, self.compute.real)

    def _add(self, name: str, number: Any, dtype: DType) -> None:
        self.values[name] = number
        self.typed += ((name, dtype),)

    @property
    def operands(self) -> list[Operand]:
        return [seen_as(x, dtype) for x, (_, dtype) in zip(self.values.values(), self.typed)]

    @property
    def count(self) -> Node:
        return nodes.operand([*self.values].index("count"), self.compute.real)

    @property
    def shapes(self) -> list[Shape]:
        """Of its flat results, with the axes that the formula gives them."""
        entry, kept = self.op.entry, kept_shape(self.shape, self.row)
        output = () if self.rows.total else self.shape if self.rows.reduced is None else kept
        saved = [kept for name in entry.saved if name not in TOTALS]
        return [output] * len(entry.outputs) + saved + [()] * len(TOTALS) * self.rows.weighted

    @property
    def key(self) -> tuple[Op, Typed, Statics, tuple[str, ...], DType, DType]:
        """All that its nodes depend on."""
        return self.op, self.typed, self.statics, self.rounded, self.common, self.compute


def reader(key: Any, /, **more: Any) -> Reader:
    _, typed, statics, rounded, common, compute = key
    scope = scope_of(typed, dtype_statics(common) + statics) | {"position": nodes.POSITION} | more
    # PyTorch compares in the promoted dtype, however narrow.
    scope.update((name, nodes.cast(nodes.cast(scope[name], common), compute)) for name in rounded)
    return Reader(scope, compute, _defined)


@lru_cache(maxsize=4096)
def results(key: Any) -> Nodes:
    """The outputs, then the variables that the entry saves, then any term of a mean's divisor."""
    formula, op = reader(key), key[0]
    outputs = formula.results(op.formula)
    saved = [formula.scope[name] for name in op.entry.saved if name not in TOTALS]
    saved += formula.results("share * count") if formula.scope["weighted"] else ()
    return *outputs, *(promotion.alone(x, formula.real) for x in saved)
