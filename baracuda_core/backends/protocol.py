"""What planning asks of a backend."""

from collections.abc import Collection, Hashable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, NamedTuple, Protocol

from baracuda_core import _native

if TYPE_CHECKING:
    from baracuda_core.backends.builder import Builder


class Gpu(NamedTuple):
    """What planners may know of a GPU."""

    capability: int  # 90 for sm_90a
    processors: int
    shared_bytes: int  # the most that one block may ask for

    @property
    def arch(self) -> str:
        return "sm_90a" if self.capability == 90 else f"sm_{self.capability}"

    @property
    def has_clusters(self) -> bool:
        return self.capability >= 90


class Refused(Exception):
    """Raised by a planner that cannot serve a call, with the reason. The next SKU is tried."""


class NeedsDevice(Refused):
    """A library's plan cannot be made without a real GPU."""


class Backend(Hashable, Protocol):
    """One device. Its tensors are allocated by the extension, or by the caller's framework."""

    name: str
    gpu: Gpu | None

    @property
    def model(self) -> str:
        """The product's name."""

    def runs(self, sku_backend: str, siblings: Collection[str]) -> bool:
        """Whether it can run a SKU of this backend, among an op's SKUs of `siblings`."""

    def current(self) -> AbstractContextManager[None]:
        """The scope in which a planner may call a library. Raises NeedsDevice with no GPU."""

    def program(self, built: "Builder") -> _native.Program: ...

    def copy(self, target: int, source: int, nbytes: int, stream: int) -> None:
        """Copies between this device and any other, and waits for it."""

    def fill(self, address: int, byte: int, nbytes: int, stream: int) -> None: ...

    def synchronize(self) -> None: ...

    def free_bytes(self) -> int | None: ...
