"""A call without its arrays: the one parameter of our primitive."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from baracuda_core import Preference
from baracuda_core.api.front import Front
from baracuda_core.catalog.op import Op, Saved
from baracuda_core.catalog.signature import RUNTIME
from baracuda_core.planning import call_text
from baracuda_core.planning.batching import by_composite, wanted_results
from baracuda_core.planning.flat import Flat, Hole, flatten_arguments, map_tree
from baracuda_core.planning.inference import infer
from baracuda_core.planning.namespace import leaves
from baracuda_jax.arrays import spec_of


class Layout(NamedTuple):
    """The primitive gives the flat `results`, then new values for the operands `written`."""

    results: Flat
    written: list[int]


@dataclass(frozen=True)
class Call:
    front: Front
    op: Op
    text: str
    prefer: Preference | None
    saved: Saved
    sizes: tuple[Any, ...] = ()  # the symbolic ones of an export
    orders: tuple[tuple[int, ...] | None, ...] = ()  # in which to ask for the operands' axes
    eager: bool = False  # it is a computation of its own, which its caller is about to read

    def __repr__(self) -> str:
        return f"{self.op.name}({self.text[1:-1]})"

    def values(self, tensors: Sequence[Any]) -> Any:
        return call_text.read(self.text, tensors, self.sizes)

    def arguments(self, tensors: Sequence[Any]) -> Flat:
        return flatten_arguments(self.op, self.values(tensors))

    def layout(self, arrays: Sequence[Any]) -> Layout:
        call = infer(self.op, self.values(arrays), spec_of)
        mutated = self.op.mutated(call.arguments)
        written = [i for i, (name, _) in enumerate(call.tensors) if name in mutated]
        return Layout(wanted_results(call, self.saved), written)

    def nested(self, arrays: Sequence[Any], made: Sequence[Any]) -> list[Any]:
        """One entry for each of `op.results`, then a list of the mutated arguments' new values."""
        results, written = self.layout(arrays)
        updated = dict(zip(written, made[len(results.tensors) :]))
        new = self.values([updated.get(i) for i in range(len(arrays))])
        mutated = (new[self.op.names.index(name)] for name in self.op.entry.mutates)
        return [*results.filled(made), [value for value in mutated if [*leaves(value)]]]

    def by_composite(self, *arrays: Any) -> list[Any]:
        ops = self.front.namespace(self.prefer)
        made = by_composite(ops, self.op, self.arguments([*map(ops.wrap, arrays)]), self.saved)
        return [value.data for value in made]

    def without_numbers(self, arrays: Sequence[Any]) -> tuple["Call", list[Any], list[int | None]]:
        """With runtime numbers as operands, so that a new value compiles nothing.

        Also the operands, and the position of each among `arrays`.
        """
        operands: list[Any] = []
        sources: list[int | None] = []

        def renumbered(runtime: bool, value: Any) -> Any:
            if type(value) is Hole:
                sources.append(value.index)
                operands.append(arrays[value.index])
            elif runtime and isinstance(value, int | float | complex):
                sources.append(None)
                operands.append(value)
            else:
                return value
            return Hole(len(operands) - 1)

        pairs = zip(self.op.parameters, call_text.parsed(self.text))
        text = call_text.write(
            [map_tree(partial(renumbered, p.keying == RUNTIME), value) for p, value in pairs]
        )
        same = text == self.text and not self.orders
        return (self if same else replace(self, text=text, orders=())), operands, sources
