"""One call of a fused function. Its ops are recorded, and run together when their results are due.

Unless guards can stand for it, the function runs at every call, so whatever it reads, be it a
tensor, a number or a flag, is read afresh.
"""

import threading
import zlib
from collections.abc import Callable, Sequence
from typing import Any
from weakref import ref as weak

import numpy as np

from baracuda_core import catalog
from baracuda_core.api.dispatching import needs_preparing
from baracuda_core.api.front import REDIRECTS, Front, Values
from baracuda_core.api.scalar_functions import ScalarFunctions
from baracuda_core.api.tensor import Tensor
from baracuda_core.api.traced import Traced, TracedArray
from baracuda_core.api.users_line import users_line
from baracuda_core.base import dtypes
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError
from baracuda_core.base.forks import cached_property
from baracuda_core.base.nested import map_nested
from baracuda_core.base.preference import Preference
from baracuda_core.base.spec import as_device
from baracuda_core.base.trees import leaves, map_leaves
from baracuda_core.base.value import Value
from baracuda_core.catalog.op import Op
from baracuda_core.catalog.signature import STATIC, is_tensor
from baracuda_core.planning import call_text
from baracuda_core.planning.flat import map_tree
from baracuda_core.planning.inference import blame
from baracuda_core.planning.recorded import fused_arguments
from baracuda_core.planning.recorder import Recorder, stands_alone

_MOST_COPIED_BYTES = 1 << 20  # a copy of so much takes about as long as a launch


class _Local(threading.local):
    trace: "Trace | None" = None


_LOCAL = _Local()


def current() -> "Trace | None":
    return _LOCAL.trace


def _record(name: str, values: Values, prefer: Preference | None, out: Any) -> Any:
    trace = _LOCAL.trace
    return trace.call(catalog.find(name), values, prefer, out) if trace else NotImplemented


class Recording:
    """Meanwhile this thread's ops, of every package, go to the trace, or run if it is None."""

    __slots__ = ("outer", "trace")

    def __init__(self, trace: "Trace | None") -> None:
        self.trace = trace

    def __enter__(self) -> None:
        self.outer, _LOCAL.trace = _LOCAL.trace, self.trace
        REDIRECTS.append(_record)

    def __exit__(self, *_: object) -> None:
        REDIRECTS.pop()
        _LOCAL.trace = self.outer


class Trace:
    """`front` runs what is recorded. The recorder's sources are its tensors."""

    traced_type: type[Traced] = TracedArray
    in_place = True  # whether `x += y` changes x
    indexes_own = False  # whether the framework's tensors leave a traced index to us
    constant_types: Sequence[type] = ()  # the framework's immutable ones, such as its dtype

    def __init__(
        self, front: Front, prefer: Preference | None, numbers: Sequence[Any] = ()
    ) -> None:
        """`numbers` are among the function's arguments, and are never compiled in."""
        self.numbers, floats = numbers, [x for x in numbers if type(x) is float]
        self.front, self.prefer, self.recorder = front, prefer, Recorder(floats)
        self.is_open = True
        self._operands: dict[int, Value] = {}  # by the id of a tensor
        self._versions: dict[int, int | None] = {}  # of operands, when they were first read
        # Whether the function's Python runs beside real tensors, and so can have another library
        # write to them. Those with no version, and their views, are then read when they are used.
        self.is_exposed = False
        self._unversioned: set[int] = set()
        self._made: list[weak[Traced]] = []
        # Intermediates that shared memory, and became tensors of their own at a cut.
        self._apart: set[int] = set()

    @staticmethod
    def settings() -> Any:
        """All of the framework's state that a trace depends on; None if none may be reused."""
        return ()

    @staticmethod
    def stands_for_op(function: Any) -> bool:
        """Whether it is a function of the framework's that, given a traced tensor, calls our op."""
        return False

    def constants(self, values: Sequence[Value]) -> set[int]:
        """The results that must be detached, since they have no derivative and others do."""
        return set()

    @cached_property
    def functions(self) -> ScalarFunctions:
        return ScalarFunctions(self)

    def close(self) -> None:
        """Values and their recorder are a cycle, which must not hold the tensors."""
        self.is_open = False
        self.recorder.sources.clear()
        self.recorder.specs.clear()
        vars(self).pop("functions", None)

    def traced(self, tensor: Any) -> Traced:
        if isinstance(tensor, Traced):
            return tensor
        return self.traced_type(self, self._value(tensor, True), True)

    def results(self, tensors: Sequence[Any]) -> list[Any]:
        return self._run([*map(self._value, tensors)])

    def own(self, op: Op, values: Values) -> Values:
        try:
            return [
                x if p.keying == STATIC else self._value(x) for p, x in zip(op.parameters, values)
            ]
        except ArgumentTypeError as error:
            raise blame(op, error) from None

    def call(self, op: Op, values: Values, prefer: Preference | None, out: Any) -> Any:
        if op.entry.functions:
            return self.functions.call(op, values, prefer, out)
        given = self._with_keys(op, values) if needs_preparing(op) else values
        own = self.own(op, given)
        if self.is_exposed and self.in_place:
            foreign = (x for x in leaves(values) if not isinstance(x, Traced | Tensor))
            known = (self._operands[id(x)].data for x in foreign if id(x) in self._operands)
            self._unversioned.update(n for n in known if self._versions.get(n) is None)
        own = self.recorder.sized(op, self.settled(op, own, out is None))
        if op.name == "pow" and self._is_literal_power(*own):
            op = catalog.find("integer_pow")
        if "functions" in vars(self) and (made := self.functions.applied(op, own)) is not None:
            return self.deliver(op, made, out)
        shared = op.entry.view or op.name == "stop_gradient"
        for base in leaves(values[0]) if shared else ():
            if isinstance(base, Traced):
                base.shared = True
        if prefer or stands_alone(op, own):
            made = self._alone(op, values, own, prefer)
        else:
            own = map_tree(self._copied, own) if self._unversioned and not shared else own
            results = self.recorder.apply(op, own, False)[: len(op.entry.outputs)]
            if len(results) == 1 and isinstance(results[0], Value):
                made = self._result(results[0], shared)
            else:
                made = op.public(map_leaves(lambda value: self._result(value, shared), results))
            if self._unversioned and any(map(self._is_unversioned, leaves(own))):
                if (numbers := {x.data for x in leaves(results)}) <= self.recorder.aliases:
                    self._unversioned |= numbers
                else:
                    self._after_all(lambda _: None)
        return self.deliver(op, made, out)

    def deliver(self, op: Op, made: Any, out: Any) -> Any:
        return made if out is None else self._overwrite(op, out, made)

    def settled(self, op: Op, values: Values, autocasts: bool) -> Values:
        """The arguments, as the framework's modes would have them."""
        return values

    def device(self, asked: Any) -> str:
        """Of a tensor that is made from nothing: by default, that of the function's own."""
        if asked is not None:
            return as_device(asked)
        known = max((x.device for x in self._operands.values()), default=None)
        return known or as_device(self.front.default_device())

    def version(self, tensor: Any, is_argument: bool = False) -> int | None:
        """A number that another library's write changes. NumPy counts none, so an array's is its
        checksum. Arguments are out of the function's reach: it sees them as traced tensors."""
        if is_argument or not isinstance(tensor, np.ndarray):
            return None
        return zlib.crc32(np.ascontiguousarray(tensor).view(np.uint8).data)

    def _value(self, x: Any, is_argument: bool = False) -> Any:
        if isinstance(x, Traced):
            if x.trace is not self or not self.is_open:
                raise ArgumentValueError(
                    f"{users_line()}: this tensor outlived its fused function; return it"
                )
            return x.value
        if not is_tensor(x):
            return map_tree(self._value, x) if isinstance(x, list | tuple) else x
        if id(x) not in self._operands:
            self._operands[id(x)] = self.recorder.operand(self.front.spec(x), x)
        value = self._operands[id(x)]
        if value.data not in self._versions and (found := self.version(x, is_argument)) is not None:
            self._versions[value.data] = found
        return value

    def _is_unversioned(self, x: Any) -> bool:
        return isinstance(x, Value) and x.data in self._unversioned

    def _copied(self, x: Any) -> Any:
        """A copy of a small tensor keeps its reader fused. A large one's reader runs at once."""
        if not self._is_unversioned(x) or x.nbytes > _MOST_COPIED_BYTES:
            return x
        return self._value(self._run([self.recorder.astype(x, x.dtype)])[0])

    def _result(self, value: Value, shared: bool) -> Traced:
        self._made.append(weak(made := self.traced_type(self, value, shared)))
        return made

    def _is_literal_power(self, base: Any, exponent: Any) -> bool:
        is_small = type(exponent) is int and 2 <= exponent <= 4
        is_float = isinstance(base, Value) and base.dtype.kind == "float"
        return is_small and is_float and exponent not in self.numbers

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
        there = (sources[x.data] for x in self._operands.values() if x.device == device)
        beside = next(there, None)
        for name in generators:
            given, named[name] = named[name], None
            if op.is_stateful(named):
                given = self.results([given])[0] if isinstance(given, Traced) else given
                with Recording(None):
                    named[name] = self.front.random_key(given, device, beside)
        return [*named.values()]

    def _alone(self, op: Op, given: Values, values: Values, prefer: Preference | None) -> Any:
        named = dict(zip(op.names, given))
        for x in leaves([named[name] for name in op.mutated(named)]):
            self._is_in_memory(x)
        run = self.front.call if named.get("group") is None else self.front.across_ranks
        made = self._after_all(lambda values: run(op, values, prefer, None), values)

        def traced(tensor: Any) -> Traced:
            shared = op.entry.view or id(tensor) in self._operands
            return self._result(self._value(tensor), shared)

        return map_nested(is_tensor, traced, made)

    def _after_all(self, action: Callable[[Values], Any], values: Values = ()) -> Any:
        """Acts on real tensors once all that came before has run, having read what may change."""
        alive = (x for reference in self._made if (x := reference()) is not None)
        pending = [x for x in alive if not self.recorder.is_given(x.value.data)]
        own = [x for x in leaves(values) if isinstance(x, Value)]
        real = self._run([*own, *(x.value for x in pending)])
        for x, tensor in zip(pending, real[len(own) :]):
            x.value = self._value(tensor)
            self._apart.update([x.value.data] * x.shared)
        tensors = iter(real)
        with Recording(None):
            made = action(map_tree(lambda x: next(tensors) if isinstance(x, Value) else x, values))
        self._versions = {n: self.version(self.recorder.sources[n]) for n in self._versions}
        return made

    def _is_in_memory(self, target: Any) -> bool:
        """Whether a write to it must go to memory, since another tensor may read it there.

        Raises if that tensor would miss the write.
        """
        if not isinstance(target, Traced):
            return True
        if not (target.shared and self.in_place):
            return False
        bases = self.recorder.program([target.value]).operands
        if not self.recorder.is_given(target.value.data) or self._apart.intersection(bases):
            raise ArgumentValueError(
                f"{users_line()}: an intermediate that has a view, or is one, cannot be changed "
                "in place; write `x = x + y`"
            )
        return True

    def _overwrite(self, op: Op, out: Any, made: Any) -> Any:
        targets, results = [*leaves(out)], [*leaves(made)]
        if len(targets) != len(results) or not all(map(is_tensor, targets)):
            raise ArgumentTypeError(f"{op.name}: 'out' must be {len(results)} tensor(s)")
        for target, result in zip(targets, results):
            room, value = self._value(target), result.value
            if room.shape != value.shape:
                raise ArgumentValueError(f"{op.name}: 'out' must have shape {value.shape}")
            if not dtypes.can_cast(value.dtype, room.dtype):
                raise ArgumentTypeError(f"{op.name}: 'out' cannot hold {value.dtype}")
            if self._is_in_memory(target):
                self._after_all(self._copy, [value, room.dtype, room])
            else:
                target.value = result.to(room.dtype).value
        if len(targets) == 1:
            return targets[0]
        given = iter(targets)
        return map_nested(is_tensor, lambda _: next(given), made)

    def _copy(self, values: Values) -> None:
        source, dtype, target = values
        self.front.call(catalog.find("astype"), (source, dtype), None, target)

    def _run(self, values: Sequence[Value]) -> list[Any]:
        """Their tensors. Views of the function's own stay views."""
        recorder, front = self.recorder, self.front
        real, distinct = dict(recorder.sources), {x.data: x for x in values}
        views = [x for number, x in distinct.items() if number in recorder.aliases]
        pending = [x for number, x in distinct.items() if not recorder.is_given(number)]
        changed = {n for n, version in self._versions.items() if self.version(real[n]) != version}
        if changed and changed.intersection(recorder.program(pending).operands):
            raise ArgumentValueError(
                f"{users_line()}: another library changed a tensor in place after the fused "
                "function had used it; change it outside, or with one of Baracuda's ops and out="
            )
        with Recording(None):
            for call in recorder.program(views).calls if views else ():
                operands, sizes = ([real[n] for n in ns] for ns in (call.operands, call.sizes))
                arguments = call_text.read(call.template, operands, sizes)
                made = front.results(call.op, arguments, None, False)
                real.update(zip(call.results, leaves(made)))
            for device in dict.fromkeys(x.device for x in pending):
                there = [x for x in pending if x.device == device]
                arguments = fused_arguments(recorder, there, device)
                made = front.results(catalog.find("fused"), arguments, self.prefer, False)[0]
                real.update(zip((x.data for x in there), made))
        return [real[x.data] for x in values]
