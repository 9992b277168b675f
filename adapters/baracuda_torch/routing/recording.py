"""A function of Values as one native call. It is recorded once for each key of its arguments."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from operator import attrgetter, getitem
from typing import Any

import torch

from baracuda_core import Preference, _native, catalog
from baracuda_core._native import Term
from baracuda_core.api.dispatching import seen_in
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError, UnsupportedError
from baracuda_core.base.spec import Number, Spec, View
from baracuda_core.base.trees import leaves
from baracuda_core.base.value import Value
from baracuda_core.catalog.op import Op, Saved
from baracuda_core.catalog.signature import RUNTIME, STATIC, is_tensor
from baracuda_core.planning import call_text
from baracuda_core.planning import program as programs
from baracuda_core.planning.flat import map_tree
from baracuda_core.planning.recorder import Recorder, stands_alone
from baracuda_torch import front, modes
from baracuda_torch.routing.calls import Declined, decline_if
from baracuda_torch.tensors import raise_if_out_of_memory

REFUSALS = Declined, ArgumentTypeError, ArgumentValueError, UnsupportedError
Function = Callable[..., Any]  # of a namespace and arguments; it gives Values in nested lists


class _BelowAutograd(front.TorchFront):
    """Autograd and modes have had their turn."""

    framework = _native.Framework(
        types=[torch.Tensor, torch.nn.Parameter],
        address=torch.Tensor.data_ptr,
        refused=raise_if_out_of_memory,
    )


_FRONT = _BelowAutograd()


class NoProgram(Exception):
    """The calls must be made one by one."""


class AliasRecorder(Recorder):
    """It also follows views and `out=`, which a program does not hold."""

    def __init__(self) -> None:
        super().__init__()
        self.views: dict[int, tuple[int, int]] = {}  # the base's number, and the offset in bytes
        self.written: dict[int, Value] = {}  # where a result goes
        self._viewed: list[tuple[int, View]] = []

    def base(self, value: Value) -> int:
        return self.views.get(value.data, (value.data,))[0]

    def apart(self, results: Any, arguments: Any) -> Any:
        """With copies of the results that share memory with an argument or with each other."""
        taken = {self.base(x) for x in leaves(arguments) if isinstance(x, Value)}

        def own(x: Any) -> Any:
            if isinstance(x, Value):
                x = self.astype(x, x.dtype) if self.base(x) in taken else x
                taken.add(self.base(x))
            return x

        return map_tree(own, results)

    def _new(self, spec: Spec) -> Value:
        if isinstance(spec, View):
            self._viewed.append((len(self.specs), spec))
        return super()._new(spec)

    def admit(self, op: Op, values: Sequence[Any]) -> None:
        if stands_alone(op, values):
            raise NoProgram

    def apply(self, op: Op, values: Sequence[Any], saved: Saved, out: Any = None) -> list[Any]:
        self.admit(op, values := self.sized(op, values))
        results = super().apply(op, values, saved)
        while self._viewed:
            number, view = self._viewed.pop()
            parent = self.calls[-1].operands[view.base]
            base, offset = self.views.get(parent, (parent, 0))
            self.views[number] = base, offset + view.offset
        for result, target in zip(leaves(results), leaves(out)):
            if target.data not in self.sources:
                raise NoProgram
            self.written[result.data] = target
        return results


class _CallRecorder(AliasRecorder):
    """It also takes an update of running statistics, whose calls are then made with no program."""

    updates = False

    def admit(self, op: Op, values: Sequence[Any]) -> None:
        if not stands_alone(op, values):
            return
        statistics = [x.data for name, x in zip(op.names, values) if name in op.entry.mutates and x]
        if not (statistics and op.keeps_statistics and self.sources.keys() >= {*statistics}):
            raise NoProgram
        self.updates = True
        for number in statistics:  # autograd has saved them, and aten leaves their version as it is
            self.sources[number] = Term.call(attrgetter("data"), self.sources[number])


def settings() -> tuple[Any, ...]:
    """All of PyTorch's that a recording depends on."""
    return *modes.settings(None), torch.get_default_dtype()


def dispatcher(name: str, keyings: Sequence[int], function: Function) -> Callable[..., Any]:
    """(*arguments, settings(), None) -> the function's results, or else NotImplemented."""
    keyings = [*keyings, STATIC, RUNTIME]
    resolve = partial(_resolve, function, keyings)
    names = [f"argument {i}" for i in range(len(keyings))]
    return _native.Dispatcher(name, names, keyings, [], resolve, _FRONT.framework, True).builtin()


def _resolve(
    function: Function, keyings: Sequence[int], arguments: Sequence[Any], described: Any
) -> _native.Plan | None:
    *given, chosen, _ = arguments
    recorder, seen, numbers = _CallRecorder(), enumerate(seen_in(described)), count()

    def symbolic(x: Any) -> Any:
        if not is_tensor(x):
            return None if x is None else Number(Number.of(x).dtype, next(numbers))
        slot, found = next(seen)
        decline_if(found.readonly)  # a lazy conjugate, whose own strides were not seen
        return recorder.operand(found.ref, Term.slot(slot))

    try:
        values = [x if k == STATIC else map_tree(symbolic, x) for x, k in zip(given, keyings)]
        return _plan(recorder, function(recorder, *values), modes.preference(*chosen[:3]))
    except NoProgram:
        terms = map(Term.argument, range(len(given)))
        return _native.Plan(Term.call(_call_by_call, function, *terms))
    except REFUSALS:
        return None


@torch.no_grad()
def _call_by_call(function: Function, *arguments: Any) -> Any:
    ops = _FRONT.namespace(None)
    made = function(ops, *map_tree(lambda x: ops.wrap(x) if torch.is_tensor(x) else x, arguments))
    return map_tree(lambda x: x.data if isinstance(x, Value) else x, made)


def _plan(recorder: _CallRecorder, made: Any, prefer: Preference) -> _native.Plan:
    """An inner plan makes the tensors that have memory. The other results are views of those."""
    made = map_tree(lambda x: recorder.written.get(x.data, x) if isinstance(x, Value) else x, made)
    results = {x.data: x for x in leaves(made) if isinstance(x, Value)}
    users: dict[int, list[Value]] = {number: [] for number in recorder.written}
    for x in results.values():
        if (base := recorder.base(x)) not in recorder.sources:
            users.setdefault(base, []).append(x)
    stored = [recorder.specs[number] for number in users]
    program = programs.asking(recorder.program(stored))
    is_flat = all(n in recorder.sources for call in program.calls for n in call.operands)
    if is_flat and (len(program.calls) == 1 or recorder.written or recorder.updates):
        runs = [_direct(recorder, call, prefer) for call in program.calls]
    elif recorder.updates:
        raise NoProgram
    elif recorder.written and recorder.written.keys() != users.keys():
        raise AssertionError("a translation that writes makes nothing else")
    else:
        stored = [_whole_view(base, views) or base for base, views in zip(stored, users.values())]
        runs = [_fused(recorder, stored, prefer)] if stored else []
    places = {n: (i, k) for i, (_, numbers) in enumerate(runs) for k, n in enumerate(numbers)}
    given: list[Term] = []

    def pick(x: Any) -> Any:
        if not isinstance(x, Value):
            return x
        base, offset = (x.data, 0) if x.data in places else recorder.views.get(x.data, (x.data, 0))
        if base not in places:
            places[base] = len(runs), len(given)
            given.append(recorder.sources[base])
        view = None if base == x.data else View(x.shape, x.dtype, x.strides, offset)
        return _Pick(*places[base], view)

    picks, terms = map_tree(pick, made), [term for term, _ in runs]
    if len(terms) == 1 and picks == _Pick(0, 0, None):
        return _native.Plan(Term.call(_first, terms[0]))
    if picks == _Pick(len(runs), 0, None):  # an argument, as of an op in place
        return _native.Plan(Term.call(getitem, (*terms, *given), -1))
    return _native.Plan(Term.call(partial(_assembled, picks), *terms, given))


def _first(results: list[Any]) -> Any:
    return results[0][0] if type(results[0]) is list else results[0]


@dataclass(slots=True)
class _Pick:
    group: int
    index: int
    view: View | None


def _assembled(picks: Any, *groups: Any) -> Any:
    tensors = [[*leaves(group)] for group in groups]

    def picked(x: Any) -> Any:
        if type(x) is not _Pick:
            return x
        base = tensors[x.group][x.index]
        return _FRONT.view(base, x.view) if x.view else base

    return map_tree(picked, picks)


def _whole_view(base: Value, views: list[Value]) -> Value | None:
    """The only view of a base, if it is just as dense, and so can have the memory itself."""
    is_whole = len(views) == 1 and views[0].size == base.size and views[0].is_dense
    return views[0] if is_whole else None


def _operands(recorder: AliasRecorder, numbers: Sequence[int]) -> list[Any]:
    sources = (recorder.sources[number] for number in numbers)
    return [
        x if type(x) is not Number else x.value if x.index is None else Term.number(x.index)
        for x in sources
    ]


def _out(recorder: AliasRecorder, numbers: Sequence[int]) -> list[Any] | None:
    targets = [recorder.written[n].data for n in numbers if n in recorder.written]
    return _operands(recorder, targets) or None


def _direct(
    recorder: AliasRecorder, call: programs.Call, prefer: Preference
) -> tuple[Term, Sequence[int]]:
    """And the numbers of the tensors that it gives."""
    values = call_text.read(call.template, _operands(recorder, call.operands))
    run = _FRONT.dispatcher(call.op, call.saved)
    return Term.call(run, *values, prefer, _out(recorder, call.results)), call.results


def _fused(
    recorder: AliasRecorder, outputs: Sequence[Value], prefer: Preference
) -> tuple[Term, Sequence[int]]:
    program = programs.asking(recorder.program(outputs))
    values = programs.write(program), _operands(recorder, program.operands), (), outputs[0].device
    run = _FRONT.dispatcher(catalog.find("lowered"), False)
    return Term.call(run, *values, prefer, _out(recorder, program.outputs)), program.outputs
