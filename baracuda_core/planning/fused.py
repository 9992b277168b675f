"""The op `fused`, which runs a program as one plan. Its backward pass is another program."""

from collections.abc import Collection, Sequence
from typing import Any

from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Value
from baracuda_core.catalog.op import Op
from baracuda_core.families.map import entry as formulas
from baracuda_core.planning import program as programs
from baracuda_core.planning.gradients import Tape
from baracuda_core.planning.inference import AS_THEY_ARE, bind
from baracuda_core.planning.namespace import Namespace
from baracuda_core.planning.program import Call, Numbers, Program, Replay
from baracuda_core.planning.recorder import Recorder, key_of, remembered

Sizes = Sequence[int]


def _key(operands: Sequence[Any]) -> Any:
    return tuple(
        key_of(x) if isinstance(x, Spec) else getattr(x, "dtype", type(x)) for x in operands
    )


class _Taped(Replay):
    """A run on a Tape over a Recorder, whose sources are positions among the operands."""

    def __init__(
        self,
        program: Program,
        operands: Sequence[Any],
        sizes: Sizes,
        wanted: Sequence[bool],
        device: str,
    ) -> None:
        self.recorder = recorder = Recorder()
        self.inputs = [
            recorder.operand(x, ("operands", k))
            if isinstance(x, Spec)
            else recorder.number(x, device, ("operands", k))
            for k, x in enumerate(operands)
        ]
        self.tensors = [value for value, x in zip(self.inputs, operands) if isinstance(x, Spec)]
        self.tape = Tape(recorder, (value for value, on in zip(self.tensors, wanted) if on))
        super().__init__(program, self.tape.wrap(self.inputs), sizes)

    def kept(self) -> set[int]:
        """The values that the gradient rules read. The run makes every call's saved results."""
        calls = tuple(call._replace(saved=True) for call in self.program.calls)
        self.program = self.program._replace(calls=calls)
        self.run(self.tape)
        numbers = {id(x.data): number for number, x in self.values.items() if isinstance(x, Value)}
        read = (x for record in self.tape.records for x in record.kept)
        return {numbers[id(x)] for x in read if id(x) in numbers}


def _makers(program: Program) -> dict[int, Call]:
    return {number: call for call in program.calls for number in call.results}


def _own_saved(call: Call) -> Numbers:
    """Of a formula, which can compute its outputs again from them."""
    return call.results[len(call.op.entry.outputs) :] if call.op.formula else ()


def with_saved(program: Program, operands: Sequence[Any], sizes: Sizes, device: str) -> Program:
    """Chooses what the forward pass leaves for the backward pass, which computes the rest again."""

    def choose() -> Program:
        tensors = [x for x in operands if isinstance(x, Spec)]
        run = _Taped(program, operands, sizes, [not x.weak for x in tensors], device)
        pending, makers, saved, seen = [*run.kept()], _makers(program), set(), set()
        # A gradient that compares a result with its arguments needs the very same bits.
        compared = {n for call in program.calls if call.op.compares for n in call.operands}
        while pending:
            if (number := pending.pop()) in seen or not (call := makers.get(number)):
                continue
            seen.add(number)
            whole = [x for x in run[call.operands] if x.shape == run.values[number].shape]
            if call.op.entry.view:
                compared.update(call.operands if number in compared else ())
                seen.difference_update(call.operands if number in compared else ())
            elif (
                call.op.fuses != "recomputed"
                or number in compared
                or number in _own_saved(call)
                or (
                    number in program.outputs and len(whole) > 1  # one read in the place of several
                )
            ):
                saved.add(number)
                continue
            pending += (*call.operands, *_own_saved(call))
        return programs.asking(program._replace(saved=(*sorted(saved),)))

    return remembered(("saved", program, _key(operands), key_of(sizes)), choose)


def _returned(program: Program) -> list[tuple[int, bool]]:
    """The saved values that are no outputs, or that keep the float32 of a reduction."""
    makers = _makers(program)
    wide = {number: makers[number].op.fuses == "saved" for number in program.saved}
    return [(n, wide[n]) for n in program.saved if wide[n] or n not in program.outputs]


def _replayed(
    ops: Namespace, text: str, operands: Sequence[Any], sizes: Sizes, device: str
) -> tuple[list[Any], list[Any]]:
    program = programs.read(text)
    run = Replay(program, operands, sizes).run(_OnDevice(ops, device))
    saved = [(run.values[number], wide) for number, wide in _returned(program)]
    return run[program.outputs], [x.to(x.dtype.wide) if wide else x for x, wide in saved]


class _OnDevice(Namespace):
    """XLA picks the device after a program is recorded."""

    def __init__(self, inner: Namespace, device: str) -> None:
        self.inner, self.device = inner, device

    def apply(self, op: Op, values: Sequence[Any], saved: bool, out: Any = None) -> list[Any]:
        values = [self.device if name == "device" else x for name, x in zip(op.names, values)]
        return self.inner.apply(op, values, saved)


def infer(program: str, operands: list[Any], sizes: Sizes, device: str) -> Any:
    def specs() -> Any:
        recorder = Recorder()
        inputs = [
            recorder.operand(x, None) if isinstance(x, Spec) else recorder.number(x, device, None)
            for x in operands
        ]
        return [
            [x.like() for x in group]
            for group in _replayed(recorder, program, inputs, sizes, device)
        ]

    found = remembered(("infer", program, _key(operands), key_of(sizes), device), specs)
    return [[*map(Spec.copied, group)] for group in found]


def composite(ops: Namespace, program: str, operands: list[Any], sizes: Sizes, device: str) -> Any:
    return _replayed(ops, program, operands, sizes, device)


def keeps(
    program: str, operands: list[Any], sizes: Sizes, device: str, wanted: Sequence[bool]
) -> Collection[int]:
    """Positions among the tensors, then the outputs, then the saved results."""

    def positions() -> list[int]:
        found = programs.read(program)
        pending, makers, read = (
            [*_Taped(found, operands, sizes, wanted, device).kept()],
            _makers(found),
            set(),
        )
        while pending:
            if (number := pending.pop()) not in read:
                read.add(number)
                if number not in found.saved and (call := makers.get(number)):
                    pending += (*call.operands, *_own_saved(call))
        tensors = [n for n, x in zip(found.operands, operands) if isinstance(x, Spec)]
        returned = [number for number, _ in _returned(found)]
        outputs = [n if n in found.saved and n not in returned else -1 for n in found.outputs]
        return [i for i, number in enumerate(tensors + outputs + returned) if number in read]

    return remembered(("keeps", program, _key(operands), key_of(sizes), (*wanted,)), positions)


def _derived(
    program: Program,
    given: dict[str, Sequence[Any]],
    sizes: Sizes,
    wanted: Sequence[bool],
    device: str,
) -> tuple[Program, dict[int, Any], list[int | None]]:
    """The backward program, the source of each value that it takes, and each tensor's gradient.

    The forward pass is recorded again, with what it saved in the place of what it computes.
    """
    run = _Taped(program, given["operands"], sizes, wanted, device)
    recorder, returned = run.recorder, [number for number, _ in _returned(program)]

    def operands(name: str) -> list[Any]:
        return [x and recorder.operand(x, (name, k)) for k, x in enumerate(given[name])]

    outputs = zip(program.outputs, operands("output"))
    known = {n: x for n, x in outputs if n in program.saved} | dict(zip(returned, operands("kept")))
    for call in run.steps(run.tape):
        made = {number: run.values[number].data for number in call.results if number in run.values}
        new = {number: known[number] for number in made if number in known}
        if (own := _own_saved(call)) and new.keys() >= {*own}:
            arguments = bind(
                call.op,
                [x.data if isinstance(x, Value) else x for x in run.arguments(call)],
                AS_THEY_ARE,
            )
            again = formulas.composite(
                recorder, call.op, arguments, saved=[new[number] for number in own]
            )
            new = dict(zip(call.results, again)) | new
        for number, value in new.items():
            if value.dtype is not made[number].dtype:  # it keeps float32, as it did going forward
                value = recorder.map("x", made[number].dtype, x=value)
            made[number].data = value.data
    results, grads = run[(*program.outputs, *returned)], operands("grad") + operands("grad_kept")
    found = run.tape.gradients(results, grads, run.tensors)
    distinct = {x.data: x for x in found if x and x.data not in recorder.sources}
    backward = programs.asking(recorder.program([*distinct.values()]))
    return backward, recorder.sources, [x.data if x else None for x in found]


def gradient(
    ops: Namespace,
    wanted: Sequence[bool],
    program: str,
    operands: list[Any],
    sizes: Sizes,
    device: str,
    output: list[Value],
    kept: list[Value],
    grad: Sequence[Value | None] = (),
    grad_kept: Sequence[Value | None] = (),
) -> dict[str, list[Value | None]]:
    given: dict[str, Sequence[Any]] = {
        "operands": operands,
        "output": output,
        "kept": kept,
        "grad": grad,
        "grad_kept": grad_kept,
    }
    key = "gradient", program, *map(_key, given.values()), key_of(sizes), (*wanted,)
    derived = remembered(
        key, lambda: _derived(programs.read(program), given, sizes, wanted, device)
    )
    return {
        "operands": programs.run_recorded(ops, *derived, lambda at: given[at[0]][at[1]], device)
    }
