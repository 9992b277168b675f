"""The derivatives of one op, against whatever ops namespace they are handed."""

from collections.abc import Callable, Collection, Iterable, Sequence
from copy import copy
from functools import cache
from typing import Any, NamedTuple

from baracuda_core import catalog
from baracuda_core.base.errors import BaracudaError, UnsupportedError
from baracuda_core.base.spec import Number, Spec
from baracuda_core.base.value import Value
from baracuda_core.catalog.op import Op, Saved
from baracuda_core.families.map import backward as formulas
from baracuda_core.planning.flat import Flat, flatten, flatten_arguments, map_tree
from baracuda_core.planning.inference import AS_THEY_ARE, ShapesOnly, as_value, bind, blame
from baracuda_core.planning.namespace import Namespace, leaves
from baracuda_core.planning.recorder import as_one_call, key_of

Grads = Sequence[Value | None]


def differentiable_inputs(op: Op) -> Collection[str]:
    gradient = op.entry.gradient
    if isinstance(gradient, dict):
        return gradient.keys()
    if gradient is None:
        return ()
    constants = {*op.entry.mutates, *op.entry.constants, *op.entry.no_gradient}
    constants |= {parameter.name for parameter in op.of_type("Scalar", "Generator")}
    constants -= {*op.entry.scalar_gradients}
    return [name for name in op.dynamic if name not in constants]


def no_second_derivative(op: Op) -> str:
    """Forward mode differentiates the backward pass too."""
    name = " or ".join(op.entry.serves or [op.name])
    return f"{name}: it has no second derivative, and no forward-mode one"


def no_gradient(op: Op, name: str) -> str:
    if op.entry.serves:
        return no_second_derivative(op)
    return f"{op.name}: it has no gradient for '{name}'; detach that, or stop its gradient"


@cache
def underived_inputs(op: Op) -> frozenset[str]:
    names = frozenset(op.dynamic) - {*differentiable_inputs(op), *op.entry.constants}
    # The results of a differentiable op read nothing that the call writes, unless it says so.
    return names - ({*op.entry.mutates} - {*op.entry.no_gradient}) if op.differentiable else names


def advanced(op: Op, arguments: Flat) -> set[str]:
    """The arguments that the call both reads for its results and writes, as a pool of states."""
    return {*op.mutated(dict(zip(op.names, arguments.template)))} & {*op.entry.no_gradient}


def missing_gradients(op: Op, arguments: Flat, moving: Callable[[int], bool]) -> dict[int, str]:
    """The flat arguments that are `moving`, affect the results and have no gradient, each with the
    error of a backward pass that needs it."""
    return _refusals(op, arguments, moving, underived_inputs(op))


def missing_in_written(op: Op, arguments: Flat, moving: Callable[[int], bool]) -> dict[int, str]:
    """Likewise, those that affect what the op writes to its mutated arguments."""
    if op.keeps_statistics or not op.entry.mutates:
        return {}
    names = (*op.entry.stored, *op.entry.mutates) if op.differentiable else underived_inputs(op)
    return _refusals(op, arguments, moving, names)


def _refusals(
    op: Op, arguments: Flat, moving: Callable[[int], bool], names: Collection[str]
) -> dict[int, str]:
    owners = enumerate(arguments.owners)
    return {i: no_gradient(op, name) for i, name in owners if name in names and moving(i)}


class _Unkept(ShapesOnly):
    """A rule may reshape a tensor that it would read only for gradients that are not wanted."""

    def apply(self, op: Op, values: Sequence[Any], saved: Saved, out: Any = None) -> list[Any]:
        assert op.entry.view, f"{op.name} reads a tensor that was not kept"
        return super().apply(op, values, saved)


_UNKEPT = _Unkept()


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
        if op.differentiable and op.entry.mutates:  # evaluation reads running statistics
            stateful = op.is_stateful(dict(zip(op.names, arguments.template)))
            names = names if stateful else [*names, *op.entry.mutates]
        self.wanted = [
            bool(wanted) and owner in names and spec.dtype.inexact
            for wanted, owner, spec in zip(asked, arguments.owners, specs)
        ]
        self.needs = frozenset(o for o, wanted in zip(arguments.owners, self.wanted) if wanted)
        if not self.needs:
            used: Collection[str] = ()
        elif op.keeps:
            named = bind(op, arguments.filled(specs), AS_THEY_ARE)
            self.keeps: list[int] = op.keeps({**named, "wanted": self.wanted})
            return
        elif op.formula:
            named = bind(op, arguments.filled(specs), AS_THEY_ARE)
            used = formulas.gradient_reads(op, self.needs, named, specs[len(self.wanted) :])
        elif op.entry.gradient == "composite":
            used = op.names
        else:
            used = (*op.gradient.names, *(op.saved_gradient.names if op.saved_gradient else ()))
            used = (*used, *op.names) if "arguments" in used else used
            used = [name for name in used if op.is_kept(name, self.needs)]
        self.keeps = [
            i for i, owner in enumerate(arguments.owners + results.owners) if owner in used
        ]

    def with_numbers(self, numbers: Sequence[Any]) -> "Backward":
        """For a rule that was made from a plan, whose runtime numbers are only numbered."""
        made, template = copy(self), self.arguments.template
        known = map_tree(lambda x: numbers[x.index or 0] if type(x) is Number else x, template)
        made.arguments = self.arguments._replace(template=known)
        return made

    @property
    def varying(self) -> list[bool]:
        """Which flat results have a derivative."""
        specs, constants = self.specs[len(self.wanted) :], self.op.entry.constants
        return [s.dtype.inexact and o not in constants for s, o in zip(specs, self.results.owners)]

    def __call__(self, ops: Namespace, kept: Sequence[Any], grads: Grads) -> list[Any]:
        """A gradient or None for each flat argument, from one or None for each flat result."""
        op, data = self.op, dict(zip(self.keeps, kept))
        values = [
            as_value(spec, ops, data[i]) if i in data else as_value(spec, _UNKEPT)
            for i, spec in enumerate(self.specs)
        ]
        inputs, outputs = values[: len(self.wanted)], values[len(self.wanted) :]
        totals: list[Any] = [None] * len(inputs)
        if not self.needs or all(grad is None for grad in grads):
            return totals
        arguments = bind(op, self.arguments.filled(inputs), AS_THEY_ARE)
        try:
            if op.entry.gradient == "composite":
                shares = [_by_composite(ops, op, self.arguments, inputs, self.wanted, grads)]
            elif op.formula:
                found = formulas.gradient(ops, op, self.needs, arguments, outputs, grads)
                shares = [[*map(found.get, self.arguments.owners)]]
            else:
                shares = [
                    self._by_rule(rule, ops, arguments, outputs, grads)
                    for rule in self._rules(grads)
                ]
            for share in shares:
                for i, (grad, input) in enumerate(zip(share, inputs)):
                    if grad is not None and self.wanted[i]:
                        grad = grad.sum_to(input.shape).to(input.dtype)
                        totals[i] = grad if totals[i] is None else totals[i] + grad
        except BaracudaError as error:
            raise blame(op, error) from None
        return totals

    def tangents(
        self, ops: Namespace, kept: Sequence[Any], tangents: Grads, live: Sequence[bool]
    ) -> list[Value | None]:
        """Forward mode, for the flat results that are `live`.

        The backward pass is linear in the cotangents, so its own backward pass is the Jacobian's
        product, whatever cotangents it starts from.
        """
        seeds = [
            ops.full(spec.shape, 1, dtype=spec.dtype, device=spec.device) if is_live else None
            for spec, is_live in zip(self.specs[len(self.wanted) :], live)
        ]
        tape = Tape(ops, filter(None, seeds))
        held = [as_value(self.specs[i], ops, data) for i, data in zip(self.keeps, kept)]
        return tape.gradients(self(tape, held, tape.wrap(seeds)), tangents, seeds)

    def _rules(self, grads: Grads) -> list[Callable[[dict[str, Any]], Any]]:
        """Only a second derivative reaches the saved results."""
        op = self.op
        reached = {owner for owner, grad in zip(self.results.owners, grads) if grad is not None}
        if reached.isdisjoint(op.entry.saved):
            return [op.gradient]
        if not op.saved_gradient:
            raise UnsupportedError(no_second_derivative(op))
        alone = reached.isdisjoint(op.entry.outputs) or op.entry.saved_gradient == op.entry.gradient
        return [op.saved_gradient] if alone else [op.saved_gradient, op.gradient]

    def _by_rule(
        self,
        rule: Any,
        ops: Namespace,
        arguments: dict[str, Any],
        outputs: list[Value],
        grads: Grads,
    ) -> list[Value | None]:
        op = self.op
        names = ["grad", *(f"grad_{name}" for name in op.results[1:])]
        required = getattr(rule, "required", names)
        asked = {result for result, name in zip(op.results, names) if name in required}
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
        found = rule({"wanted": self.wanted, **scope})
        if not isinstance(found, dict):
            found = {op.dynamic[0]: found}
        if rule is not op.saved_gradient and (omitted := self.needs - found.keys()):
            raise UnsupportedError(no_gradient(op, min(omitted)))
        pending = {n: iter(g if isinstance(g, list | tuple) else [g]) for n, g in found.items()}
        return [next(pending.get(owner, iter(())), None) for owner in self.arguments.owners]


def _by_composite(
    ops: Namespace, op: Op, flat: Flat, inputs: list[Value], wanted: Sequence[bool], grads: Grads
) -> Grads:
    """Runs the composite again, since the forward pass kept none of its intermediates. Where the
    op fuses, that and the way back are one program."""
    given = [*inputs, *grads]

    def derived(ops: Namespace, values: list[Any]) -> Grads:
        sources, arriving = values[: len(inputs)], values[len(inputs) :]
        tape = Tape(ops, (value for value, want in zip(sources, wanted) if want))
        taped = bind(op, flat.filled(tape.wrap(sources)), AS_THEY_ARE)
        made = op.composite({**taped, "op": op, "ops": tape, "arguments": taped})
        return tape.gradients([*leaves(made)], arriving, sources)

    if not op.fuses_within:
        return derived(ops, given)
    return as_one_call(ops, (op, key_of(flat.filled(inputs)), (*wanted,)), derived, given)


def adjoint(op: Op, ops: Namespace, arguments: dict[str, Any], *, forward: Op) -> Any:
    """The composite of a backward op that takes `grad_<output>` and gives `grad_<argument>`, or
    else a list: the gradients of the tensors whose positions are `wanted`."""
    flat = flatten_arguments(forward, [arguments.get(name) for name in forward.names])
    listed = arguments["wanted"] if op.results == ("gradients",) else ()
    wanted = [f"grad_{name}" in op.results or i in listed for i, name in enumerate(flat.owners)]
    grads = [arguments.get(f"grad_{name}") for name in forward.results]
    found = _by_composite(ops, forward, flat, flat.tensors, wanted, grads)
    made = [
        g or ops.zeros(x.shape, dtype=x.dtype, device=x.device)
        for g, x, want in zip(found, flat.tensors, wanted)
        if want
    ]
    return made if listed or len(made) > 1 else made[0]


def adjoint_of_served(op: Op, ops: Namespace, arguments: dict[str, Any]) -> Any:
    return adjoint(op, ops, arguments, forward=catalog.find(op.entry.serves[0]))


class _Record(NamedTuple):
    backward: Backward
    values: list[Value]  # the flat arguments and results
    kept: list[Value]
    missing: dict[int, str]


class Tape(Namespace):
    """Records calls, to walk them backward. Each Value's data is one of `inner`."""

    def __init__(
        self,
        inner: Namespace,
        sources: Iterable[Value],
        keep: Callable[[Value], Value] = lambda x: x,
    ) -> None:
        """`keep` makes what is held of an argument or an output."""
        self.inner, self.keep = inner, keep
        self.live = {id(value) for value in sources}  # of the inner Values that depend on those
        self.records: list[_Record] = []

    def wrap(self, value: Any) -> Any:
        if type(value) is list:
            return [self.wrap(item) for item in value]
        return as_value(value, self, value) if isinstance(value, Value) else value

    def apply(self, op: Op, values: Sequence[Any], saved: Saved, out: Any = None) -> list[Any]:
        arguments = flatten_arguments(op, values)
        inputs = [value.data for value in arguments.tensors]
        asked = [id(value) in self.live for value in inputs]
        saved = saved or (any(asked) and op.saved_for(arguments.owners, asked))
        made = self.inner.apply(op, arguments.filled(inputs), saved)
        results = flatten(op.results, made)
        every = inputs + results.tensors
        missing = missing_gradients(op, arguments, asked.__getitem__)
        if any(asked) and (
            (backward := Backward(op, arguments, results, every, asked)).needs or missing
        ):
            owners = arguments.owners + results.owners
            kept = [
                every[i] if owners[i] in op.entry.saved else self.keep(every[i])
                for i in backward.keeps
            ]
            self.records.append(_Record(backward, every, kept, missing))
            self.live.update(id(v) for v, on in zip(results.tensors, backward.varying) if on)
        wrapped: list[Any] = self.wrap(made)
        return wrapped

    def gradients(self, results: Grads, grads: Grads, sources: Grads) -> list[Value | None]:
        """`results` are the tape's own Values; `grads` and `sources` are inner ones."""
        sums: dict[int, Value] = {}

        def add(value: Value, grad: Value | None) -> None:
            if grad is not None and id(value) in self.live:
                grad = grad.to(value.dtype)
                sums[id(value)] = sums[id(value)] + grad if id(value) in sums else grad

        for result, grad in zip(results, grads):
            if result is not None:
                add(result.data, grad)
        for backward, every, kept, missing in reversed(self.records):
            arriving = [sums.pop(id(value), None) for value in every[len(backward.wanted) :]]
            if any(grad is not None for grad in arriving):
                if missing:
                    raise UnsupportedError(next(iter(missing.values())))
                for pair in zip(every, backward(self.inner, [x.data for x in kept], arriving)):
                    add(*pair)
        return [sums.get(id(value)) for value in sources]
