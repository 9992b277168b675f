"""A GPU that is not there. Plans for it can be explained or compiled, but not run."""

import re
from collections.abc import Collection

from baracuda_core import _native
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.cpu import CpuBackend
from baracuda_core.backends.protocol import Gpu
from baracuda_core.base.errors import ArgumentValueError, BackendError

# The largest card of each architecture.
TYPICAL = {
    "sm_80": Gpu(80, 108, 163 << 10),
    "sm_89": Gpu(89, 142, 99 << 10),
    "sm_90a": Gpu(90, 132, 227 << 10),
    "sm_100": Gpu(100, 148, 227 << 10),
}


def typical_gpu(arch: str) -> Gpu:
    if not (match := re.fullmatch(r"sm_(\d{2,3})a?", arch)):
        raise ArgumentValueError(f"'arch' is {arch!r}; use a name such as {', '.join(TYPICAL)}")
    if int(match[1]) < 80:
        raise ArgumentValueError(f"'arch' is {arch}, and kernels need sm_80 or newer")
    known = {gpu.capability: gpu for gpu in TYPICAL.values()}
    return known.get(int(match[1]), TYPICAL["sm_89"]._replace(capability=int(match[1])))


def limited_to(card: Gpu, arch: str | None) -> Gpu:
    """`card` within the limits of an older arch, whose plans it can then run."""
    if not arch or (older := typical_gpu(arch)).capability == card.capability:
        return card
    if older.capability > card.capability or older.capability == 90:
        raise ArgumentValueError(f"BARACUDA_ARCH is {arch}, which an {card.arch} GPU cannot run")
    return Gpu(older.capability, card.processors, min(older.shared_bytes, card.shared_bytes))


class AbsentGpu(CpuBackend):
    name = "absent"

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu

    def runs(self, sku_backend: str, siblings: Collection[str]) -> bool:
        return sku_backend != "numpy"

    def program(self, built: Builder) -> _native.Program:
        raise BackendError("this plan was made for a GPU that is not present")
