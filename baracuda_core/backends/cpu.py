"""The CPU backend: every step is a callback into NumPy."""

import ctypes
import os
import platform
from collections.abc import Collection
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from baracuda_core import _native
from baracuda_core.backends.protocol import Gpu, NeedsDevice
from baracuda_core.backends.steps import Callback

if TYPE_CHECKING:
    from baracuda_core.backends.builder import Builder


class CpuBackend:
    name = "cpu"
    gpu: Gpu | None = None

    @property
    def model(self) -> str:
        return f"{self.name} {platform.machine()}"

    def runs(self, sku_backend: str, siblings: Collection[str]) -> bool:
        return sku_backend in ("numpy", "composite")

    def current(self) -> AbstractContextManager[None]:
        raise NeedsDevice("it needs a GPU")

    def program(self, built: "Builder") -> _native.Program:
        program = _native.Program(None, built.resources, True)
        for step in built.steps:
            assert isinstance(step, Callback)
            step.add_to(program)
        return program

    def copy(self, target: int, source: int, nbytes: int, stream: int) -> None:
        ctypes.memmove(target, source, nbytes)

    def fill(self, address: int, byte: int, nbytes: int, stream: int) -> None:
        ctypes.memset(address, byte, nbytes)

    def synchronize(self) -> None:
        """Work on the CPU is done when its call returns."""

    def free_bytes(self) -> int | None:
        try:
            return os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        except (OSError, ValueError):
            return None
