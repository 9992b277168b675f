"""All that a function reads from outside itself, found by running it where it can do nothing else.

A copy of the function runs on stand-ins for its globals, cells and arguments. A stand-in allows
only what is noted as a guard: an attribute is read, or a function is called, whose copy runs in
turn. While the guards read the same, so would the function, and it would have no effect.
"""

import builtins
import dis
import inspect
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import pairwise
from operator import attrgetter, itemgetter, methodcaller
from types import CellType, CodeType, FunctionType, MemberDescriptorType, MethodType
from typing import Any, NoReturn, Protocol

from baracuda_core.base import forks

_MOST_GUARDS = 2048
_ABSENT = object()
_PURE_BUILTINS = {"abs", "all", "any", "bool", "divmod", "enumerate", "float", "int", "len", "list"}
_PURE_BUILTINS |= {
    "max",
    "min",
    "pow",
    "range",
    "reversed",
    "round",
    "slice",
    "sum",
    "tuple",
    "zip",
}
# Instructions that write or read past the stand-ins, or that could swallow their refusal.
_BARRED = ("STORE_GLOBAL", "DELETE_GLOBAL", "IMPORT", "MATCH", "PUSH_EXC_INFO", "LOAD_BUILD_CLASS")
_LAYOUT = ("shape", "dtype", "ndim", "device")  # all that may be read of a closed-over tensor
_PLAIN_DESCRIPTORS = FunctionType, staticmethod, classmethod, MemberDescriptorType
# These fail on any other type, so that no later call has its items read by mistake.
_AS_SEQUENCE: dict[type, Callable[[Any], Any]] = {tuple: ().__add__, list: list.copy}


class Opaque(Exception):
    """The function does something that no guard can stand for."""


class Guards:
    """A tree of reads. Value 0 is the root, and each read makes the next from an earlier one."""

    def __init__(self) -> None:
        self.reads: list[tuple[Callable[[Any], Any], int]] = []
        self.pinned: dict[int, object] = {}  # whose ids are read, and must not be reused
        self.is_opaque = False
        self._numbers: dict[tuple[Any, ...], int] = {}
        self._lock = forks.Lock()

    def extend(self, values: list[Any]) -> list[Any]:
        """Makes the reads that `values` lacks. Those of other calls may fail for this one."""
        for read, parent in self.reads[len(values) - 1 :]:
            try:
                values.append(read(values[parent]))
            except Exception:
                values.append(_ABSENT)
        return values

    def number(self, parent: int, make: Callable[..., Any], *arguments: Any) -> int:
        """Of the read `make(*arguments)`, or with no arguments of the read `make`."""
        with self._lock:
            if (key := (parent, make, *arguments)) not in self._numbers:
                if len(self.reads) == _MOST_GUARDS:
                    raise Opaque
                self.reads.append((make(*arguments) if arguments else make, parent))
                self._numbers[key] = len(self.reads)
            return self._numbers[key]


class Policy(Protocol):
    def is_tensor(self, value: Any) -> bool: ...

    def is_constant(self, value: Any) -> bool:
        """Whether it cannot change, and guards compare it by value."""

    def pure(self, function: Any) -> Callable[..., Any] | None:
        """How to call a function whose result depends only on its arguments."""

    def inner(self, value: Any) -> str | None:
        """The attribute that a call of this object is a call of."""


class StandIn:
    __slots__ = ("_number", "_sandbox")

    def __init__(self, sandbox: "Sandbox", number: int) -> None:
        object.__setattr__(self, "_sandbox", sandbox)
        object.__setattr__(self, "_number", number)

    def __getattribute__(self, name: str) -> Any:
        if name == "__class__":  # which isinstance asks for
            return StandIn
        sandbox, number = place_of(self)
        return sandbox.attribute(number, name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        sandbox, number = place_of(self)
        return sandbox.callable(number)(*args, **kwargs)

    def _refuse(self, *_: Any) -> NoReturn:
        raise Opaque

    __setattr__ = __delattr__ = __bool__ = __eq__ = __ne__ = __hash__ = __repr__ = _refuse


def place_of(stand_in: StandIn) -> tuple["Sandbox", int]:
    read = object.__getattribute__
    return read(stand_in, "_sandbox"), read(stand_in, "_number")


class Sandbox:
    """One run. `values` are what the guards have read, and grow with them."""

    stand_in_type = StandIn  # for all but tensors

    def __init__(self, guards: Guards, values: list[Any], policy: Policy) -> None:
        self.guards, self.values, self.policy = guards, values, policy
        self._tensors: dict[int, StandIn] = {}  # by id
        self.shown: Callable[[StandIn], Any] = lambda tensor: tensor  # what the function gets
        self._lists: list[tuple[list[Any], list[Any]]] = []  # each copy, and what it held

    def read(self, parent: int, make: Callable[..., Any], *arguments: Any) -> int:
        number = self.guards.number(parent, make, *arguments)
        self.guards.extend(self.values)
        return number

    def given(self, number: int) -> Any:
        """What the function gets in the place of a value."""
        if (value := self.values[number]) is _ABSENT:
            raise Opaque
        if self.policy.is_constant(value):
            return value
        if self.policy.is_tensor(value):
            return self.shown(self._tensors.setdefault(id(value), StandIn(self, number)))
        if type(value) not in (tuple, list):
            return self.stand_in_type(self, number)
        number = self.read(number, _AS_SEQUENCE[type(value)])
        self.read(number, len)
        items = [self.given(self.read(number, itemgetter, i)) for i in range(len(value))]
        if type(value) is tuple:
            return (*items,)
        self.watch(items)
        return items

    def watch(self, copy: list[Any]) -> None:
        self._lists.append((copy, [*copy]))

    def check_unchanged(self) -> None:
        if any([*map(id, now)] != [*map(id, before)] for now, before in self._lists):
            raise Opaque

    def attribute(self, number: int, name: str) -> Any:
        """A property may do anything, at each read."""
        owner = self.values[number]
        if self.policy.is_tensor(owner):
            is_plain = name in _LAYOUT
        else:
            declared = inspect.getattr_static(owner, name, None)
            is_plain = isinstance(declared, _PLAIN_DESCRIPTORS) or not hasattr(declared, "__get__")
        if not is_plain:
            raise Opaque
        return self.given(self.read(number, attrgetter, name))

    def callable(self, number: int) -> Callable[..., Any]:
        function = self.values[number]
        if pure := self.policy.pure(function):
            self.pin(number)
            return pure
        if name := self.policy.inner(function):
            return self.callable(self.read(number, attrgetter, name))
        if type(function) is MethodType:
            parts = (self.read(number, attrgetter, name) for name in ("__func__", "__self__"))
            return MethodType(self.callable(next(parts)), self.given(next(parts)))
        if type(function) is partial:
            inner, given = (self.read(number, attrgetter, name) for name in ("func", "args"))
            named = dict(self.given(self.read(number, _keywords)))
            return partial(self.callable(inner), *self.given(given), **named)
        if type(function) is not FunctionType or not _is_contained(function.__code__):
            raise Opaque
        return self._copied(number, function)

    def builtin(self, name: str) -> Any:
        if name not in _PURE_BUILTINS:
            raise Opaque
        return getattr(builtins, name)

    def pin(self, number: int) -> None:
        self.guards.pinned[self.values[self.read(number, id)]] = self.values[number]

    def _copied(self, number: int, function: FunctionType) -> FunctionType:
        def part(name: str) -> int:
            return self.read(number, attrgetter, name)

        def cell(i: int) -> CellType:
            held = self.read(
                self.read(part("__closure__"), itemgetter, i), attrgetter, "cell_contents"
            )
            return CellType(self.given(held))

        self.pin(part("__code__"))
        code, names = function.__code__, _Globals(self, part("__globals__"))
        defaults = self.given(part("__defaults__")) if code.co_argcount else None
        made = FunctionType(
            code, names, None, defaults, (*map(cell, range(len(code.co_freevars))),)
        )
        if code.co_kwonlyargcount:
            keywords = part("__kwdefaults__")
            made.__kwdefaults__ = {
                name: self.given(self.read(keywords, itemgetter, name))
                for name in function.__kwdefaults__ or ()
            }
        return made


def _keywords(function: partial[Any]) -> tuple[tuple[str, Any], ...]:
    return (*function.keywords.items(),)


class _Globals(dict[str, Any]):
    def __init__(self, sandbox: Sandbox, number: int) -> None:
        self.sandbox, self.number = sandbox, number

    def __missing__(self, name: str) -> Any:
        number = self.sandbox.read(self.number, methodcaller, "get", name, _ABSENT)
        if self.sandbox.values[number] is _ABSENT:
            return self.sandbox.builtin(name)
        return self.sandbox.given(number)


@lru_cache(maxsize=1024)
def _is_contained(code: CodeType, cells: Sequence[str] | None = None) -> bool:
    """`cells` are those of the outermost function, which belong to its maker."""
    cells = code.co_freevars if cells is None else cells
    for before, step in pairwise(dis.get_instructions(code)):
        writes = step.opname in ("STORE_DEREF", "DELETE_DEREF") and step.argval in cells
        # Two stand-ins for one object are two objects.
        compares = step.opname == "IS_OP" and (before.opname != "LOAD_CONST" or step.is_jump_target)
        if writes or compares or step.opname.startswith(_BARRED):
            return False
    return all(_is_contained(x, cells) for x in code.co_consts if type(x) is CodeType)
