"""Forking beside other threads. The child has none of them, and must wait for none."""

import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Generic, TypeVar
from weakref import WeakSet

_TIMEOUT = 10  # seconds that a fork waits for a thread, which may itself be waiting for the forker
Value = TypeVar("Value")


class Lock:
    """A reentrant lock, which a child finds free."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def _free(self) -> None:
        if self._lock.acquire(blocking=False):
            self._lock.release()
        else:
            self._lock = threading.RLock()


class cached_property(Generic[Value]):
    """That of functools holds a lock before Python 3.12."""

    def __init__(self, function: Callable[[Any], Value]) -> None:
        self._function, self.__doc__ = function, function.__doc__

    def __get__(self, instance: Any, _: type) -> Value:
        found: Value = vars(instance).setdefault(self._function.__name__, self._function(instance))
        return found


_locks: WeakSet[Lock] = WeakSet()
_gates: WeakSet[Any] = WeakSet()  # a lock for each thread, all of which a fork takes
_joining = threading.RLock()
_local = threading.local()


def held_off() -> AbstractContextManager[object]:
    """A scope that another thread's fork waits for. It is for code that may import a module or
    enter a library, whose locks are out of our reach."""
    if not hasattr(_local, "gate"):
        _local.gate = threading.RLock()
        with _joining:
            _gates.add(_local.gate)
    gate: AbstractContextManager[object] = _local.gate
    return gate


def _before() -> None:
    _joining.acquire()
    _local.taken = [gate for gate in [*_gates] if gate.acquire(timeout=_TIMEOUT)]


def _in_parent() -> None:
    for gate in _local.taken:
        gate.release()
    _joining.release()


def _in_child() -> None:
    _gates.intersection_update(_local.taken)
    _in_parent()
    for lock in _locks:
        lock._free()


os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
