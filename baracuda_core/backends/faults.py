"""Errors that only the data reveals. A kernel leaves a code and a value; a later call raises."""

import threading
from collections import deque
from typing import NamedTuple, NoReturn

from baracuda_core.base import forks
from baracuda_core.base.errors import BaracudaError


class Fault(NamedTuple):
    error: type[BaracudaError]
    message: str  # "{}" stands for the value. It holds no sizes, so that faults stay few.

    def exception(self, value: object) -> BaracudaError:
        return self.error(self.message.format(value))


_codes: dict[Fault, int] = {}
_lock = forks.Lock()
_deferred: deque[BaseException] = deque(maxlen=1)


def code_of(fault: Fault) -> int:
    with _lock:
        return _codes.setdefault(fault, len(_codes) + 1)


def raise_fault(code: int, value: int) -> NoReturn:
    raise list(_codes)[code - 1].exception(value)


def defer(error: BaseException) -> None:
    """Leaves an error to any thread's bc.synchronize(). The first stands for all that follow."""
    if not _deferred:
        _deferred.append(error)


def raise_deferred() -> None:
    if _deferred:
        raise _deferred.pop()


def thread_is_a_caller() -> bool:
    """A thread that Python did not start, such as autograd's, makes calls for other threads."""
    return not isinstance(threading.current_thread(), threading._DummyThread)
