"""The ops namespace that writes a program. Each Value's data is its number."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar

from baracuda_core.base.errors import BaracudaError
from baracuda_core.base.spec import Number, Spec, View
from baracuda_core.base.trees import leaves, map_leaves
from baracuda_core.base.value import Counted, Value
from baracuda_core.catalog.op import Op, Saved
from baracuda_core.catalog.signature import RUNTIME, constant, is_symbolic
from baracuda_core.planning import call_text
from baracuda_core.planning.flat import Hole, map_tree
from baracuda_core.planning.inference import AS_THEY_ARE, Inferred, as_value, bind
from baracuda_core.planning.namespace import Namespace
from baracuda_core.planning.program import Call, Numbers, Program, asking, run_recorded

T = TypeVar("T")
# A program, what its operands stand for, and the number of each value that was asked for.
Recorded = tuple[Program, dict[int, Any], list[int | None]]
_MOST_REMEMBERED = 16384
_remembered: dict[Hashable, Any] = {}


def remembered(key: Any, make: Callable[[], T]) -> T:
    """A symbolic size has no hash, so what depends on one is made each time."""
    try:
        found: T = _remembered[key]
    except TypeError:
        return make()
    except KeyError:
        if len(_remembered) > _MOST_REMEMBERED:
            _remembered.clear()
        found = _remembered[key] = make()
    return found


def key_of(value: Any) -> Any:
    if isinstance(value, Spec):
        return value.shape, value.strides, value.dtype, value.device, value.weak
    if isinstance(value, list | tuple):
        return tuple(map(key_of, value))
    if type(value) is Number:
        return Number, value.dtype, value.index, value.value
    return value if is_symbolic(value) else (type(value), value, value == 0 and repr(value))


class Recorder(Namespace):
    def __init__(self, varying: Sequence[float] = ()) -> None:
        """`varying` floats stay operands even where they equal a parameter's default."""
        self.varying = varying
        self.calls: list[Call] = []
        self.sources: dict[int, Any] = {}  # what each operand and size stands for
        self.specs: list[Any] = []  # by number; a number or a size stands for itself
        self.aliases: set[int] = set()  # views of operands
        self._numbers: set[int] = set()  # Values that will be numbers when the program runs

    def operand(self, spec: Spec, source: Any) -> Value:
        self.sources[len(self.specs)] = source
        return self._new(spec)

    def number(self, value: Any, device: str, source: Any) -> Value:
        """A runtime number as a 0-d tensor, so that nothing recorded depends on its value."""
        made = self.operand(Spec((), constant(value).dtype, None, device), source)
        made.weak = True
        self._numbers.add(made.data)
        return made

    def is_given(self, number: int) -> bool:
        return number in self.sources or number in self.aliases

    def _new(self, spec: Spec) -> Value:
        self.specs.append(value := as_value(spec, self, len(self.specs)))
        return value

    def _plain(self, value: Any) -> int:
        self.sources[len(self.specs)] = value
        self.specs.append(value)
        return len(self.specs) - 1

    def apply(self, op: Op, values: Sequence[Any], saved: Saved, out: Any = None) -> list[Any]:
        values = self._with_tensors(op, values) if self._numbers else values
        operands: list[int] = []

        def runtime(value: Any) -> Any:
            if isinstance(value, Value):
                operands.append(value.data)
                return key_of(value)
            if isinstance(value, list | tuple):
                return tuple(map(runtime, value))
            if value is not None and parameter.keying == RUNTIME:
                operands.append(self._plain(value))
                return value.dtype if type(value) is Number else type(value)
            return key_of(value)

        key: list[Any] = [op]
        fixed: list[str] = []
        for parameter, value in zip(op.parameters, values):
            is_default = type(value) in (int, float) and repr(value) == parameter.default
            if is_default and not any(value is number for number in self.varying):
                fixed.append(parameter.name)
                key.append(key_of(value))
            else:
                key.append(runtime(value))
        template, sizes, specs = remembered((*key,), lambda: _described(op, values, fixed))
        results: list[Any] = map_leaves(self._new, specs)
        numbers = tuple(value.data for value in leaves(results))
        if isinstance(next(leaves(specs), None), View) and all(map(self.is_given, operands)):
            self.aliases.update(numbers)
        self.calls.append(
            Call(op, template, (*operands,), (*map(self._plain, sizes),), numbers, True)
        )
        return results

    def sized(self, op: Op, values: Sequence[Any]) -> Sequence[Any]:
        """With a dynamic size filled in, if it follows from the shapes alone."""
        if not (size := op.entry.dynamic_size):
            return values
        named = dict(zip(op.names, values))
        if size.is_open(given := named[size.parameter]) and not isinstance(given, Value):
            with suppress(BaracudaError):  # which the call itself raises, with the op's name
                counted = op.count({**bind(op, values, AS_THEY_ARE), "op": op, "ops": self})
                if not isinstance(counted, Value | Counted):
                    named[size.parameter] = counted
        return [*named.values()]

    def _with_tensors(self, op: Op, values: Sequence[Any]) -> Sequence[Any]:
        """Numbers become tensors where an op takes none, or would have no tensor at all."""
        alone = all(x.data in self._numbers for x in leaves(values) if isinstance(x, Value))

        def tensor(x: Any) -> Any:
            if not isinstance(x, Value) or x.data not in self._numbers:
                return x
            return self.full((), x, dtype=x.dtype, device=x.device)

        return [
            value
            if "device" in op.names
            or (not alone and {"Operand", "Operands", "Scalar"} & {*p.types})
            else map_tree(tensor, value)
            for p, value in zip(op.parameters, values)
        ]

    def program(self, outputs: Sequence[Value]) -> Program:
        """With only the calls that the outputs need."""
        return _pruned((*self.calls,), tuple(value.data for value in outputs))

    def recorded(self, values: Sequence[Value | None]) -> Recorded:
        """For `run_recorded`. A value may be an operand, or be listed twice."""
        distinct = {x.data: x for x in values if x and x.data not in self.sources}
        program = asking(self.program([*distinct.values()]))
        return program, self.sources, [x.data if x else None for x in values]


def stands_alone(op: Op, values: Sequence[Any]) -> bool:
    """No program holds a write to an argument, a size from the data or a transfer, be it from
    another rank or from the host."""
    entry = op.entry
    if entry.from_host:
        tensors = (x for x in leaves(values) if isinstance(x, Spec) and x.shape)
        if len({tensor.device for tensor in tensors}) > 1:
            return True
    if not (entry.mutates or entry.dynamic_size or entry.synchronizes or "group" in op.names):
        return False
    named = dict(zip(op.names, values))
    writes = any(leaves([named[name] for name in op.mutated(named)]))
    return writes or op.is_unsized(named) or entry.synchronizes or named.get("group") is not None


def as_one_call(
    ops: Namespace,
    key: Any,
    function: Callable[[Namespace, list[Any]], Sequence[Value | None]],
    given: list[Any],
) -> Sequence[Value | None]:
    """`function(ops, given)`, by the op `fused`. `key` is all else that the function depends on."""

    def recorded() -> Recorded:
        recorder = Recorder()
        values = [x and recorder.operand(x, (k,)) for k, x in enumerate(given)]
        return recorder.recorded(function(recorder, values))

    if isinstance(ops, Recorder):
        return function(ops, given)
    device, found = max(x.device for x in given if x), remembered((key, key_of(given)), recorded)
    return run_recorded(ops, *found, lambda at: given[at[0]], device)


def _described(
    op: Op, values: Sequence[Any], fixed: Sequence[str]
) -> tuple[str, list[Any], list[Any]]:
    """The template, the symbolic sizes and the results. A `fixed` number is no hole."""
    results = map_leaves(
        lambda x: x if isinstance(x, View) else Spec.copied(x), Inferred(op, values).results
    )
    numbers = (
        value
        if p.keying != RUNTIME or p.name in fixed
        else map_tree(lambda x: x if x is None else Hole(0), value)
        for p, value in zip(op.parameters, values)
    )
    template, _, sizes = call_text.abstracted(op, [*numbers])
    return call_text.write(template), sizes, results


@lru_cache(maxsize=1024)
def _pruned(calls: tuple[Call, ...], outputs: Numbers) -> Program:
    needed, kept, sizes = set(outputs), [], set[int]()
    for call in reversed(calls):
        if not needed.isdisjoint(call.results):
            kept.append(call)
            needed.update(call.operands)
            sizes.update(call.sizes)
    made = {number for call in kept for number in call.results}
    return Program((*sorted(needed - made),), (*sorted(sizes),), outputs, (), (*kept[::-1],))
