"""The backward pass of one op, against whatever ops namespace it is handed."""

from collections.abc import Collection, Sequence
from typing import Any

from baracuda_core.catalog.op import Op
from baracuda_core.catalog.signature import Leaves
from baracuda_core.errors import BaracudaError
from baracuda_core.families.map import entry as formulas
from baracuda_core.planning.flat import Flat, flatten, flatten_arguments
from baracuda_core.planning.inference import as_value, bind, blame
from baracuda_core.planning.namespace import Namespace, leaves
from baracuda_core.spec import Spec
from baracuda_core.value import Value

_AS_THEY_ARE = Leaves(lambda tensor: tensor, lambda number: number)


def differentiable_inputs(op: Op) -> Collection[str]:
    gradient = op.entry.gradient
    if isinstance(gradient, dict):
        return gradient.keys()
    if gradient is None:
        return ()
    constants = [*op.entry.mutates, *op.entry.constants]
    constants += [parameter.name for parameter in op.of_type("Scalar", "Generator")]
    return [name for name in op.dynamic if name not in constants]


class Backward:
    """What a forward call leaves behind. The framework stores the tensors that `keeps` picks.

    Positions count the flat arguments, then the flat results.
    """

    def __init__(
        self, op: Op, arguments: Flat, results: Flat, specs: Sequence[Spec], asked: Sequence[bool]
    ) -> None:
        self.op, self.specs = op, specs
        self.arguments, self.results = arguments.emptied(), results.emptied()
        names = differentiable_inputs(op)
        self.wanted = [
            bool(wanted) and owner in names and spec.dtype.inexact
            for wanted, owner, spec in zip(asked, arguments.owners, specs)
        ]
        self.needs = frozenset(o for o, wanted in zip(arguments.owners, self.wanted) if wanted)
        if isinstance(op.entry.gradient, dict):
            used: Collection[str] = formulas.gradient_reads(op, self.needs)
        elif op.entry.gradient == "composite" or "arguments" in op.gradient.names:
            used = (*op.names, *(() if op.entry.gradient == "composite" else op.gradient.names))
        else:
            used = op.gradient.names
        self.keeps = [
            i for i, owner in enumerate(arguments.owners + results.owners) if owner in used
        ]

    def __call__(
        self, ops: Namespace, kept: Sequence[Any], grads: Sequence[Value | None]
    ) -> list[Any]:
        """A gradient or None for each flat argument, from one or None for each flat result."""
        op, data = self.op, dict(zip(self.keeps, kept))
        values = [as_value(spec, ops, data.get(i)) for i, spec in enumerate(self.specs)]
        inputs, outputs = values[: len(self.wanted)], values[len(self.wanted) :]
        if not self.needs:
            return [None] * len(inputs)
        arguments = bind(op, self.arguments.filled(inputs), _AS_THEY_ARE)
        try:
            if op.entry.gradient == "composite":
                found = _through_composite(op, ops, arguments, inputs, self.wanted, grads)
            else:
                found = self._by_rule(ops, arguments, outputs, grads)
            return [
                grad.sum_to(input.shape).to(input.dtype) if wanted and grad is not None else None
                for grad, input, wanted in zip(found, inputs, self.wanted)
            ]
        except BaracudaError as error:
            raise blame(op, error) from None

    def _by_rule(
        self,
        ops: Namespace,
        arguments: dict[str, Any],
        outputs: list[Value],
        grads: Sequence[Value | None],
    ) -> list[Value | None]:
        op = self.op
        by_formula = isinstance(op.entry.gradient, dict)
        names = ["grad", *(f"grad_{name}" for name in op.results[1:])]
        asked = {r for r, n in zip(op.results, names) if by_formula or n in op.gradient.required}
        grads = [
            ops.full(like.shape, 0, dtype=like.dtype, device=like.device)
            if grad is None and owner in asked and like.dtype.inexact
            else grad
            for grad, like, owner in zip(grads, outputs, self.results.owners)
        ]
        scope = {**arguments, **dict(zip(op.results, self.results.filled(outputs)))}
        scope.update({f"{name}_spec": value for name, value in scope.items()})
        scope.update(zip(names, self.results.filled(grads)))
        scope.update(
            op=op, ops=ops, needs=self.needs, arguments=arguments, arguments_spec=arguments
        )
        found = formulas.gradient(scope) if by_formula else op.gradient(scope)
        if not isinstance(found, dict):
            found = {op.dynamic[0]: found}
        pending = {n: iter(g if isinstance(g, list | tuple) else [g]) for n, g in found.items()}
        return [next(pending.get(owner, iter(())), None) for owner in self.arguments.owners]


class _Tape(Namespace):
    """Records a composite's calls, to walk them backward. Each Value's data is one of `inner`."""

    def __init__(self, inner: Namespace) -> None:
        self.inner = inner
        self.live: set[int] = set()  # ids of the inner Values that depend on a wanted input
        self.records: list[tuple[Backward, list[Value]]] = []

    def wrap(self, value: Any) -> Any:
        if type(value) is list:
            return [self.wrap(item) for item in value]
        return as_value(value, self, value) if isinstance(value, Value) else value

    def apply(self, op: Op, values: Sequence[Any], saved: bool, out: Any = None) -> list[Any]:
        arguments = flatten_arguments(op, values)
        inputs = [value.data for value in arguments.tensors]
        asked = [id(value) in self.live for value in inputs]
        recorded = op.differentiable and any(asked)
        made = self.inner.apply(op, arguments.filled(inputs), saved or recorded)
        if recorded:
            results = flatten(op.results, made)
            every = inputs + results.tensors
            self.records.append((Backward(op, arguments, results, every, asked), every))
            self.live.update(id(value) for value in results.tensors if value.dtype.inexact)
        wrapped: list[Any] = self.wrap(made)
        return wrapped


def _through_composite(
    op: Op,
    ops: Namespace,
    arguments: dict[str, Any],
    inputs: list[Value],
    wanted: list[bool],
    grads: Sequence[Value | None],
) -> list[Value | None]:
    """Runs the composite again, since the fused forward pass kept none of its intermediates."""
    tape = _Tape(ops)
    tape.live.update(id(value) for value, want in zip(inputs, wanted) if want)
    taped = {name: tape.wrap(value) for name, value in arguments.items()}
    made = op.composite({**taped, "op": op, "ops": tape, "arguments": taped})
    sums: dict[int, Value] = {}

    def add(value: Value, grad: Value | None) -> None:
        if grad is not None:
            sums[id(value)] = sums[id(value)] + grad if id(value) in sums else grad

    for result, grad in zip(leaves(made), grads):
        add(result.data, grad)
    for backward, every in reversed(tape.records):
        arriving = [sums.pop(id(value), None) for value in every[len(backward.wanted) :]]
        if any(grad is not None for grad in arriving):
            kept = [every[i].data for i in backward.keeps]
            for pair in zip(every, backward(ops, kept, arriving)):
                add(*pair)
    return [sums.get(id(value)) for value in inputs]
