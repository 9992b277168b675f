"""Errors that only the data reveals. A kernel leaves a code and a value; a later call raises."""

import ctypes
from threading import Lock
from typing import NamedTuple

from baracuda_core.errors import BaracudaError


class Fault(NamedTuple):
    error: type[BaracudaError]
    message: str  # "{}" stands for the value. It holds no sizes, so that faults stay few.

    def exception(self, value: object) -> BaracudaError:
        return self.error(self.message.format(value))


_codes: dict[Fault, int] = {}
_lock = Lock()


def code_of(fault: Fault) -> int:
    with _lock:
        return _codes.setdefault(fault, len(_codes) + 1)


def raise_pending(address: int) -> None:
    words = (ctypes.c_int32 * 2).from_address(address)
    with _lock:
        code, value = words
        if code:
            words[0] = 0
            raise list(_codes)[code - 1].exception(value)
