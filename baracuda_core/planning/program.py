"""A program: calls of registry ops, in single assignment. As text, it travels in any graph."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from baracuda_core import catalog
from baracuda_core.base.trees import leaves
from baracuda_core.catalog.op import Op
from baracuda_core.planning import call_text
from baracuda_core.planning.namespace import Namespace

Numbers = tuple[int, ...]  # of values


class Call(NamedTuple):
    op: Op
    template: str  # the arguments, with a hole for each of `operands` and `sizes`
    operands: Numbers
    sizes: Numbers
    results: Numbers  # flat, with the saved ones last if they are asked for
    saved: bool


class Program(NamedTuple):
    operands: Numbers  # tensors and runtime numbers
    sizes: Numbers  # that are symbolic where it was recorded
    outputs: Numbers
    saved: Numbers  # what the backward pass reads, and does not compute again
    calls: tuple[Call, ...]


def _listed(numbers: Iterable[int]) -> str:
    return ",".join(map(str, numbers))


def _numbers(text: str) -> Numbers:
    return tuple(map(int, text.split(","))) if text else ()


@lru_cache(maxsize=1024)
def write(program: Program) -> str:
    calls = (
        " ".join(
            [c.op.name, *map(_listed, (c.operands, c.sizes, c.results, [int(c.saved)])), c.template]
        )
        for c in program.calls
    )
    return "\n".join([" ".join(map(_listed, program[:4])), *calls])


@lru_cache(maxsize=1024)
def read(text: str) -> Program:
    header, *lines = text.split("\n")
    calls = []
    for name, *numbers, asks, template in (line.split(" ", 5) for line in lines):
        operands, sizes, results = map(_numbers, numbers)
        calls.append(Call(catalog.find(name), template, operands, sizes, results, asks == "1"))
    operands, sizes, outputs, saved = map(_numbers, header.split(" "))
    return Program(operands, sizes, outputs, saved, (*calls,))


def asking(program: Program) -> Program:
    """A call makes its saved results only if something reads them."""
    read = {*program.outputs, *program.saved, *(n for call in program.calls for n in call.operands)}
    calls = (
        call._replace(saved=bool(call.op.entry.saved) and not read.isdisjoint(call.results[1:]))
        for call in program.calls
    )
    return program._replace(calls=(*calls,))


def run_recorded(
    ops: Namespace,
    program: Program,
    sources: dict[int, Any],
    results: Sequence[int | None],
    given: Callable[[Any], Any],
    device: str,
) -> list[Any]:
    """The values numbered `results`, by one call. `given` finds each source that is a tuple."""

    def source(number: int) -> Any:
        return given(found) if type(found := sources[number]) is tuple else found

    made = {}
    if program.outputs:
        arguments = [*map(source, program.operands)], [*map(source, program.sizes)]
        made = dict(zip(program.outputs, leaves(ops.fused(write(program), *arguments, device))))
    return [None if n is None else made[n] if n in made else source(n) for n in results]


class Replay:
    """The values of one run of a program."""

    def __init__(self, program: Program, operands: Sequence[Any], sizes: Sequence[int]) -> None:
        self.program = program
        numbers = program.operands + program.sizes
        self.values: dict[int, Any] = dict(zip(numbers, [*operands, *sizes], strict=True))

    def __getitem__(self, numbers: Iterable[int]) -> list[Any]:
        return [self.values[number] for number in numbers]

    def arguments(self, call: Call) -> list[Any]:
        found: list[Any] = call_text.read(call.template, self[call.operands], self[call.sizes])
        return found

    def steps(self, ops: Namespace) -> Iterator[Call]:
        """Gives each call once it is made."""
        for call in self.program.calls:
            made = ops.apply(call.op, self.arguments(call), call.saved)
            self.values.update(zip(call.results, leaves(made)))
            yield call

    def run(self, ops: Namespace) -> "Replay":
        for _ in self.steps(ops):
            pass
        return self
