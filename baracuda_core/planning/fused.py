"""The op `fused`, which runs a program as one plan. Its backward pass is another program."""

from collections.abc import Callable, Collection, Sequence
from operator import attrgetter
from typing import Any

from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Value
from baracuda_core.catalog.op import Op, Saved
from baracuda_core.families.map import entry as formulas
from baracuda_core.planning import call_text
from baracuda_core.planning import program as programs
from baracuda_core.planning.fusing import compares
from baracuda_core.planning.gradients import Tape
from baracuda_core.planning.inference import AS_THEY_ARE, bind
from baracuda_core.planning.namespace import Namespace
from baracuda_core.planning.program import Call, Numbers, Program, Replay
from baracuda_core.planning.recorder import Recorded, Recorder, key_of, remembered

Sizes = Sequence[int]


def _key(operands: Sequence[Any]) -> Any:
    return tuple(
        key_of(x) if isinstance(x, Spec) else getattr(x, "dtype", type(x)) for x in operands
    )


def _inputs(recorder: Recorder, operands: Sequence[Any], device: str) -> list[Value]:
    return [
        recorder.operand(x, ("operands", k))
        if isinstance(x, Spec)
        else recorder.number(x, device, ("operands", k))
        for k, x in enumerate(operands)
    ]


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
        self.recorder = Recorder()
        inputs = _inputs(self.recorder, operands, device)
        self.tensors = [value for value, x in zip(inputs, operands) if isinstance(x, Spec)]
        self.tape = Tape(self.recorder, (value for value, on in zip(self.tensors, wanted) if on))
        calls = tuple(call._replace(saved=True) for call in program.calls)
        super().__init__(program._replace(calls=calls), self.tape.wrap(inputs), sizes)

    def finished(self) -> "_Taped":
        self.run(self.tape)
        return self

    def needed(self, is_saved: Callable[[Call, int], bool]) -> set[int]:
        """The values that the gradient rules read, and all that those not saved are made from."""
        kept = {id(x) for record in self.tape.records for x in record.kept}
        found = {n for n, x in self.values.items() if isinstance(x, Value) and id(x.data) in kept}
        for call in reversed(self.program.calls):
            if any(n in found and not is_saved(call, n) for n in call.results):
                found.update(call.operands, _statistics(call))
        return found

    def resume(self, saved: dict[int, Value]) -> None:
        """Runs with what the forward pass saved in the place of what it computes."""
        for call in self.steps(self.tape):
            known = {n: saved[n] for n in call.results if n in saved}
            if (own := _statistics(call)) and known.keys() >= {*own}:
                known = self._from_statistics(call, [known[n] for n in own]) | known
            for number, value in known.items():
                made = self.values[number].data
                if value.dtype is not made.dtype:  # it keeps float32, as it did going forward
                    value = self.recorder.map("x", made.dtype, x=value)
                made.data = value.data

    def _from_statistics(self, call: Call, statistics: list[Value]) -> dict[int, Value]:
        made = formulas.composite(self.recorder, call.op, self.named(call), saved=statistics)
        return dict(zip(call.results, made))

    def named(self, call: Call) -> dict[str, Any]:
        """The arguments, as the recorder's Values."""
        untaped = [x.data if isinstance(x, Value) else x for x in self.arguments(call)]
        return bind(call.op, untaped, AS_THEY_ARE)


def _statistics(call: Call) -> Numbers:
    """A formula's saved results, from which it can compute its outputs again."""
    return call.results[len(call.op.entry.outputs) :] if call.op.formula else ()


def _read_by(
    program: Program, reads: Callable[[Call], Any], through: Callable[[Op], Any]
) -> set[int]:
    """The values that some calls read, be it directly or through other ops."""
    found: set[int] = set()
    for call in reversed(program.calls):
        if reads(call) or (through(call.op) and not found.isdisjoint(call.results)):
            found.update(call.operands)
    return found


def _amplifies_rounding(call: Call) -> bool:
    """As exp(x - peak) does, if x is rounded and the peak is that of the unrounded x."""
    return call.op.fuses == "saved" or "sum_exp(" in (call.op.formula or "")


def _saving_rule(run: _Taped) -> Callable[[Call, int], bool]:
    """Whether to save a call's result, should the backward pass need it."""
    program, outputs, is_view = run.program, {*run.program.outputs}, attrgetter("entry.view")
    compared = _read_by(program, lambda call: compares(call.op, run.named(call)), is_view)
    stored = _read_by(program, lambda call: not call.op.fuses, is_view)
    delicate = _read_by(program, _amplifies_rounding, lambda op: op.fuses == "recomputed")

    def is_saved(call: Call, number: int) -> bool:
        if call.op.entry.view:
            return False
        if call.op.fuses != "recomputed" or number in compared or number in _statistics(call):
            return True
        value = run.values[number]
        if number in delicate and value.dtype.wide is not value.dtype:
            return False
        # It is in memory anyway. An output is worth reading only in the place of several tensors.
        whole = sum(x.ndim == value.ndim and x.shape == value.shape for x in run[call.operands])
        return number in stored or (number in outputs and whole > 1)

    return is_saved


def with_saved(program: Program, operands: Sequence[Any], sizes: Sizes, device: str) -> Program:
    """Chooses what the forward pass leaves for the backward pass, which computes the rest again."""

    def choose() -> Program:
        wanted = [not x.weak for x in operands if isinstance(x, Spec)]
        run = _Taped(program, operands, sizes, wanted, device).finished()
        needed = run.needed(is_saved := _saving_rule(run))
        saved = (n for c in program.calls for n in c.results if n in needed and is_saved(c, n))
        return programs.asking(program._replace(saved=(*saved,)))

    return remembered(("saved", program, _key(operands), key_of(sizes)), choose)


def _transposed(program: Program) -> dict[int, Call]:
    """The saved values that are read back from an output, each with the call that swaps its axes.
    Attention on [batch, tokens, heads, size] then writes its result once."""
    saved = {*program.saved} - {*program.outputs} - _wide(program)
    calls = (call for call in program.calls if call.op.name == "transpose" and not call.sizes)
    return {
        call.operands[0]: call
        for call in calls
        if call.operands[0] in saved and call.results[0] in program.outputs
    }


def _wide(program: Program) -> set[int]:
    return {n for call in program.calls if call.op.fuses == "saved" for n in call.results}


def _returned(program: Program) -> dict[int, bool]:
    """The saved values that are no outputs, or that keep the float32 of a reduction (True)."""
    wide = _wide(program)
    rounded = {*program.outputs, *_transposed(program)} - wide
    return {n: n in wide for n in program.saved if n not in rounded}


def _replayed(
    ops: Namespace, text: str, operands: Sequence[Any], sizes: Sizes, device: str
) -> tuple[list[Any], list[Any]]:
    program = programs.read(text)
    run = Replay(program, operands, sizes).run(_OnDevice(ops, device))
    saved = [(run.values[number], wide) for number, wide in _returned(program).items()]
    return run[program.outputs], [x.to(x.dtype.wide) if wide else x for x, wide in saved]


class _OnDevice(Namespace):
    """XLA picks the device after a program is recorded."""

    def __init__(self, inner: Namespace, device: str) -> None:
        self.inner, self.device = inner, device

    def apply(self, op: Op, values: Sequence[Any], saved: Saved, out: Any = None) -> list[Any]:
        values = [self.device if name == "device" else x for name, x in zip(op.names, values)]
        return self.inner.apply(op, values, saved)


def infer(program: str, operands: list[Any], sizes: Sizes, device: str) -> Any:
    def specs() -> Any:
        recorder = Recorder()
        made = _replayed(recorder, program, _inputs(recorder, operands, device), sizes, device)
        return [[x.like() for x in group] for group in made]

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
        saved, returned = {*found.saved}, _returned(found)
        run = _Taped(found, operands, sizes, wanted, device).finished()
        needed = run.needed(lambda _, n: n in saved)
        tensors = [n for n, x in zip(found.operands, operands) if isinstance(x, Spec)]
        outputs = [n if n in saved and n not in returned else None for n in found.outputs]
        bases = {call.results[0]: n for n, call in _transposed(found).items()}
        outputs = [bases.get(n, own) for n, own in zip(found.outputs, outputs)]
        return [i for i, number in enumerate([*tensors, *outputs, *returned]) if number in needed]

    return remembered(("keeps", program, _key(operands), key_of(sizes), (*wanted,)), positions)


def _derived(
    program: Program,
    given: dict[str, Sequence[Any]],
    sizes: Sizes,
    wanted: Sequence[bool],
    device: str,
) -> Recorded:
    """The backward program. Each of its sources is a name in `given`, and a position there."""
    run = _Taped(program, given["operands"], sizes, wanted, device)

    def operands(name: str) -> list[Any]:
        return [x and run.recorder.operand(x, (name, k)) for k, x in enumerate(given[name])]

    results = *program.outputs, *_returned(program)
    forward = dict(zip(results, operands("output") + operands("kept")))
    for number, call in _transposed(program).items():
        swapped = call_text.read(call.template, [forward[call.results[0]]])
        (forward[number],) = run.recorder.apply(call.op, swapped, False)
    run.resume({number: forward[number] for number in program.saved})
    grads = operands("grad") + operands("grad_kept")
    return run.recorder.recorded(run.tape.gradients(run[results], grads, run.tensors))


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
