"""Losses that are a formula of broadcast operands: one kernel forward, and one backward.

Traits: `let` holds assignments that the other formulas share, `loss` is an element's loss before
any `weight`, and `slopes` has its derivative for each operand. registry/loss/pointwise.yaml
explains the rest.
"""

from math import prod
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import ArgumentValueError, require
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Op
from baracuda_core.families.loss.reduction import loss_spec, reduction_of
from baracuda_core.ir.operands import Alarm
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.formulas import elementwise, reduce

_REDUCTION = ("size_average", "reduce", "reduction")


class _Call:
    def __init__(self, op: Op, arguments: dict[str, Any]) -> None:
        self.traits = traits = op.traits
        self.reduction = reduction_of(arguments, *traits.get("reductions", ()))
        self.first: Spec = arguments[op.names[0]]
        self.values: dict[str, Any] = {
            "weight": None,
            **{n: v for n, v in arguments.items() if n not in _REDUCTION},
        }
        self.shapes = {n: v.shape for n, v in self.values.items() if isinstance(v, Spec)}
        # The operand, if any, that has a value a sample where the others have a vector.
        self.widened = traits.get("per_sample")
        if self.first.ndim and self.shapes.get(self.widened) == self.first.shape[:-1]:
            self.shapes[self.widened] += (1,)
        else:
            self.widened = None
        self.shape = geometry.broadcast_shapes(**self.shapes)
        self.averages_last = bool(traits.get("averages_last") and self.shape)
        weighted = self.values["weight"] is not None and self.reduction == "mean"
        self.divides_by_weight = weighted and traits.get("mean_by_weight", False)
        self.promoted = traits.get("promotes", op.operands)

    @property
    def dtype(self) -> DType:
        dtype = dtypes.result_type(self.values[name] for name in self.promoted)
        return dtype if dtype.inexact else dtypes.float32

    def operands(self) -> dict[str, Any]:
        if not self.widened:
            return self.values
        return {**self.values, self.widened: self.values[self.widened].unsqueeze(-1)}

    @property
    def divisor(self) -> int:
        if self.reduction == "mean":
            return prod(self.shape)
        if self.reduction == "batchmean":
            return prod(self.first.shape[:1])
        return self.shape[-1] if self.averages_last else 1

    @property
    def prelude(self) -> str:
        return f"{self.traits.get('let', '')}\nw = 1 if weight is None else weight\n"


def infer(op: Op, arguments: dict[str, Any]) -> Any:
    call, traits, first = _Call(op, arguments), op.traits, op.names[0]
    for name, shape in call.shapes.items():
        if name in traits.get("same_shape", ()) and shape != call.first.shape:
            raise ArgumentValueError(f"'{name}' has shape {shape}, not {call.first.shape}")
        if name in traits.get("within", ()) and (
            geometry.broadcast_shapes(**{first: call.first.shape, name: shape}) != call.first.shape
        ):
            raise ArgumentValueError(f"'{name}' has shape {shape}, which exceeds that of '{first}'")
        if name in traits.get("same_rank", ()):
            require(len(shape) == call.first.ndim, f"'{name}' needs as many axes as '{first}'")
    for name in traits.get("positive", ()):
        require(arguments[name] > 0, f"'{name}' must be positive")
    for name in traits.get("non_negative", ()):
        require(arguments[name] >= 0, f"'{name}' must not be negative")
    loss = loss_spec(call.reduction, call.shape[: -1 if call.averages_last else None], call.dtype)
    saved = [Spec((), loss.dtype.wide) if call.divides_by_weight else None for _ in op.entry.saved]
    return [loss, *saved] if saved else loss


def plan(
    p: Builder,
    op: Op,
    arguments: dict[str, Any],
    output: Ref,
    weight_sum: Ref | None = None,
    mean: Ref | None = None,
) -> None:
    call, term = _Call(op, arguments), f"w * ({op.traits['loss']})"
    values, wide, axes = call.operands(), call.dtype.wide, range(len(call.shape))
    if invalid := op.traits.get("invalid"):
        values["fail"] = Alarm(p.fault(invalid["say"], ArgumentValueError))
        term = f"fail[0] + nan if {invalid['when']} else {term}"
    term = call.prelude + term
    if call.reduction == "none" and not call.averages_last:
        elementwise(p, term, output, wide, **values)
    elif call.divides_by_weight:
        weight_sum, total = weight_sum or p.empty((), wide.real), p.empty((), wide.real)
        weight = values["weight"]
        reduce(p, SUM, "x", range(weight.ndim), weight_sum, compute=wide, x=weight)
        reduce(p, SUM, term, axes, total, compute=wide, **values)
        elementwise(p, "m = t / n; m, m", [output, mean], t=total, n=weight_sum)
    else:
        axes = axes[-1:] if call.reduction == "none" else axes
        reduce(p, SUM, term, axes, output, "total / n", wide, n=call.divisor, **values)


def gradient(
    ops: Ops,
    op: Op,
    needs: set[str],
    grad: Value,
    arguments: dict[str, Any],
    weight_sum: Value | None = None,
    mean: Value | None = None,
) -> dict[str, Value]:
    call, names = _Call(op, arguments), sorted(needs)
    if call.reduction == "none" and call.averages_last:
        grad = grad.unsqueeze(-1)
    slopes = {name: f"w * ({slope})" for name, slope in op.traits["slopes"].items()}
    slopes["weight"] = f"({op.traits['loss']}) - (0 if mean is None else mean * once)"
    formula = f"{call.prelude}g = grad / n\n" + "".join(f"g * ({slopes[n]}), " for n in names)
    # What is still to be summed over a broadcast is kept wide, so that it is rounded once.
    stored = [
        arguments[n].dtype if call.shapes[n] == call.shape else arguments[n].dtype.wide
        for n in names
    ]
    values = {"grad": grad, "n": weight_sum or call.divisor, "mean": mean, **call.operands()}
    if mean:  # the divisor counts a weight once, however often the broadcast repeats it
        values["once"] = call.first.size / max(prod(call.shape), 1)
    found = dict(zip(names, ops.map(formula, stored, **values)))
    if (name := call.widened) in found:
        found[name] = found[name].sum_to(call.shapes[name]).squeeze(-1)
    return found
