"""One call of a fused function. Its ops are recorded, and run together when their results are due.

The function runs at every call, so whatever it reads, be it a tensor, a number or a flag, is read
afresh. Only the recorded program is looked up.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import ref as weak

from baracuda_core import catalog
from baracuda_core.api.front import REDIRECTS, Front, Values, needs_preparing
from baracuda_core.api.traced import Traced, users_line
from baracuda_core.base import dtypes
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError
from baracuda_core.base.preference import Preference
from baracuda_core.base.spec import as_device
from baracuda_core.base.trees import leaves, map_leaves, map_nested
from baracuda_core.base.value import Value
from baracuda_core.catalog.op import Op
from baracuda_core.catalog.signature import STATIC, is_tensor
from baracuda_core.planning import call_text, fused
from baracuda_core.planning import program as programs
from baracuda_core.planning.flat import map_tree
from baracuda_core.planning.inference import blame
from baracuda_core.planning.recorder import Recorder


class _Local(threading.local):
    trace: "Trace | None" = None


_LOCAL = _Local()


def current() -> "Trace | None":
    return _LOCAL.trace


def _record(name: str, values: Values, prefer: Preference | None, out: Any) -> Any:
    trace = _LOCAL.trace
    return trace.call(catalog.find(name), values, prefer, out) if trace else NotImplemented


@contextmanager
def recording(trace: "Trace | None") -> Iterator[None]:
    """Meanwhile this thread's ops, of every package, go to the trace."""
    outer, _LOCAL.trace = _LOCAL.trace, trace
    REDIRECTS.append(_record)
    try:
        yield
    finally:
        REDIRECTS.remove(_record)
        _LOCAL.trace = outer


class Trace:
    """`front` runs what is recorded. The recorder's sources are its tensors."""

    traced_type = Traced
    in_place = True  # whether `x += y` changes x

    def __init__(
        self, front: Front, prefer: Preference | None, numbers: Sequence[Any] = ()
    ) -> None:
        self.front, self.prefer, self.recorder = front, prefer, Recorder()
        self.numbers = numbers  # the function's arguments, which are never compiled in
        self.is_open = True
        self._operands: dict[int, Value] = {}  # by the id of a tensor
        self._made: list[weak[Traced]] = []

    def close(self) -> None:
        """Values and their recorder are a cycle, which must not hold the tensors."""
        self.is_open = False
        self.recorder.sources.clear()

    def traced(self, tensor: Any) -> Traced:
        return (
            tensor
            if isinstance(tensor, Traced)
            else self.traced_type(self, self._value(tensor), True)
        )

    def _value(self, x: Any) -> Any:
        if isinstance(x, Traced):
            if x.trace is not self or not self.is_open:
                raise ArgumentValueError(
                    f"{users_line()}: this tensor outlived its fused function; return it"
                )
            return x.value
        if not is_tensor(x):
            return x
        if id(x) not in self._operands:
            self._operands[id(x)] = self.recorder.operand(self.front.spec(x), x)
        return self._operands[id(x)]

    def _result(self, value: Value, shared: bool) -> Traced:
        self._made.append(weak(made := self.traced_type(self, value, shared)))
        return made

    def settled(self, op: Op, values: Values) -> Values:
        return self.front.settled(op, values, self.recorder)

    def call(self, op: Op, values: Values, prefer: Preference | None, out: Any) -> Any:
        given = self._with_keys(op, values) if needs_preparing(op) else values
        try:
            own: Values = [
                x if p.keying == STATIC else map_tree(self._value, x)
                for p, x in zip(op.parameters, given)
            ]
        except ArgumentTypeError as error:
            raise blame(op, error) from None
        own = self.settled(op, own)
        if op.name == "pow" and self._is_literal_power(*own):
            op = catalog.find("integer_pow")
        if prefer or self._stands_alone(op, own):
            made = self._alone(op, values, own, prefer)
        else:
            shared = op.entry.view
            for base in leaves(values[0]) if shared else ():
                if isinstance(base, Traced):
                    base.shared = True
            results = self.recorder.apply(op, own, False)[: len(op.entry.outputs)]
            made = op.public(map_leaves(lambda value: self._result(value, shared), results))
        return made if out is None else self._overwrite(op, out, made)

    def _is_literal_power(self, base: Any, exponent: Any) -> bool:
        is_small = type(exponent) is int and 2 <= exponent <= 4 and exponent not in self.numbers
        return is_small and isinstance(base, Value) and base.dtype.kind == "float"

    def _with_keys(self, op: Op, values: Values) -> Values:
        """Keys are drawn now, in the order and from the generators that plain calls would use."""
        named = dict(zip(op.names, values))
        generators = [parameter.name for parameter in op.of_type("Generator")]
        others = leaves([named[name] for name in op.dynamic if name not in generators])
        devices = [self._value(x).device for x in others if is_tensor(x)]
        device = max(devices, default=None) or self.device(named.get("device"))
        if "device" in named and (named["device"] is None or not devices):
            named["device"] = device
        sources = self.recorder.sources
        beside = next(
            (sources[x.data] for x in self._operands.values() if x.device == device), None
        )
        for name in generators:
            (given,) = (
                self.results([named[name]]) if isinstance(named[name], Traced) else [named[name]]
            )
            with recording(None):
                named[name] = (
                    self.front.random_key(given, device, beside) if op.is_stateful(named) else None
                )
        return [*named.values()]

    def device(self, asked: Any) -> str:
        """Of a tensor that is made from nothing: by default, that of the function's own."""
        known = max((x.device for x in self._operands.values()), default=None)
        return (
            as_device(asked)
            if asked is not None
            else known or as_device(self.front.default_device())
        )

    @staticmethod
    def _stands_alone(op: Op, values: Values) -> bool:
        """No program holds a write to an argument, a size from the data or a transfer."""
        if not (
            op.entry.mutates
            or op.entry.dynamic_size
            or op.entry.synchronizes
            or "group" in op.names
        ):
            return False
        named, size = dict(zip(op.names, values)), op.entry.dynamic_size
        unsized = size and size.is_open(named[size.parameter])
        return bool(
            op.entry.mutates or unsized or op.entry.synchronizes or named.get("group") is not None
        )

    def _alone(self, op: Op, given: Values, values: Values, prefer: Preference | None) -> Any:
        """All that came before runs first, so that it reads what this op is about to change."""
        recorder, front = self.recorder, self.front
        for x in leaves([given[op.names.index(name)] for name in op.entry.mutates]):
            if (
                self.in_place
                and isinstance(x, Traced)
                and x.shared
                and not recorder.is_given(x.value.data)
            ):
                raise _in_place_error()
        live = [
            x
            for alive in self._made
            if (x := alive()) is not None and not recorder.is_given(x.value.data)
        ]
        own = [x for x in leaves(values) if isinstance(x, Value)]
        real = self._run([*own, *(x.value for x in live)])
        for x, tensor in zip(live, real[len(own) :]):
            x.value = self._value(tensor)
        pending = iter(real)
        values = [
            map_tree(lambda x: next(pending) if isinstance(x, Value) else x, x) for x in values
        ]
        spans_ranks = "group" in op.names and values[op.names.index("group")] is not None
        with recording(None):
            made = (front.across_ranks if spans_ranks else front.call)(op, values, prefer, None)
        return map_nested(is_tensor, lambda x: self._result(self._value(x), False), made)

    def _overwrite(self, op: Op, out: Any, made: Any) -> Any:
        for target, result in zip(leaves(out), leaves(made), strict=True):
            if not isinstance(target, Traced) or target.shared:
                raise _in_place_error()
            if target.shape != result.shape or not dtypes.can_cast(
                result.value.dtype, target.value.dtype
            ):
                raise ArgumentValueError(f"{op.name}: {target.value} cannot hold {result.value}")
            target.value = result.to(target.value.dtype).value
        return out

    def _run(self, values: Sequence[Value]) -> list[Any]:
        """Their tensors. Views of the function's own stay views."""
        recorder, front = self.recorder, self.front
        real, distinct = dict(recorder.sources), {x.data: x for x in values}
        views = [x for number, x in distinct.items() if number in recorder.aliases]
        pending = [x for number, x in distinct.items() if not recorder.is_given(number)]
        with recording(None):
            for call in recorder.program(views).calls if views else ():
                arguments = call_text.read(
                    call.template, *([real[n] for n in ns] for ns in call[2:4])
                )
                real.update(
                    zip(call.results, leaves(front.results(call.op, arguments, None, False)))
                )
            if pending:
                program = recorder.program(pending)
                specs, sizes = ([recorder.specs[n] for n in numbers] for numbers in program[:2])
                device = max(x.device for x in (*pending, *specs) if isinstance(x, Value))
                text = programs.write(fused.with_saved(program, specs, sizes, device))
                arguments = [text, [real[n] for n in program.operands], sizes, device]
                real.update(
                    zip(
                        program.outputs,
                        front.results(catalog.find("fused"), arguments, self.prefer, False)[0],
                    )
                )
        return [real[x.data] for x in values]

    def results(self, tensors: Sequence[Any]) -> list[Any]:
        return self._run([*map(self._value, tensors)])


def _in_place_error() -> ArgumentValueError:
    return ArgumentValueError(
        f"{users_line()}: a fused function changes no argument and no view in place; "
        "write `x = x + y`, and return the result"
    )
