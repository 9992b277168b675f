"""One GPU: its context, memory pool and loaded kernels."""

import ctypes
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from baracuda_core import _native
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.cuda import libraries
from baracuda_core.backends.cuda.absent import limited_to
from baracuda_core.backends.cuda.compiler import Cubin, cubins_for
from baracuda_core.backends.cuda.libraries import checked
from baracuda_core.backends.protocol import Gpu
from baracuda_core.backends.steps import Callback, Calls, Kernel, Launch
from baracuda_core.base import forks
from baracuda_core.base.errors import ArgumentValueError, BackendError

_POOL_KEEPS_BYTES = 1 << 30  # beyond this, freed memory goes back to the driver at each sync
_opening = forks.Lock()


def driver() -> Any:
    return libraries.bindings("cuda.bindings.driver")


def device_count() -> int:
    if libraries.driver_version() is None:
        return 0
    library, count = libraries.load("driver"), ctypes.c_int()
    return 0 if library.cuInit(0) or library.cuDeviceGetCount(ctypes.byref(count)) else count.value


def open_device(ordinal: int) -> "CudaBackend":
    with _opening:
        return _open(ordinal)


@cache
def _open(ordinal: int) -> "CudaBackend":
    if not (count := device_count()):
        raise BackendError("no CUDA GPU was found; use device='cpu', or run `baracuda doctor`")
    if ordinal >= count:
        raise ArgumentValueError(f"'device' is cuda:{ordinal}, but there are only {count} GPUs")
    return CudaBackend(ordinal)


class CudaBackend:
    name = "cuda"
    gpu: Gpu | None

    def __init__(self, ordinal: int) -> None:
        cu = driver()
        self.ordinal = ordinal
        self._device = checked(cu.cuDeviceGet(ordinal), "opening the GPU")
        self.context = checked(cu.cuDevicePrimaryCtxRetain(self._device), "opening the GPU")
        major, minor = (
            self._attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR")
        )
        card = Gpu(
            10 * major + minor,
            self._attribute("MULTIPROCESSOR_COUNT"),
            self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        )
        self.gpu = limited_to(card, os.environ.get("BARACUDA_ARCH"))
        self._arch_suffix = "" if self.gpu is card else f" as {self.gpu.arch}"
        self.compile_target = card.arch + self._arch_suffix
        self._functions: dict[Kernel, int] = {}
        # Streams for capture are never destroyed, since library handles are kept for each.
        self._idle_streams: list[int] = []
        with self.current():
            stream = checked(cu.cuStreamCreate(1), "creating a stream")  # non-blocking
            self.pool = self._create_pool()
            handles = int(self.context), int(self.pool), int(stream)
        self.target = _native.Target(libraries.DRIVER, *handles, 0)

    @property
    def model(self) -> str:
        name: bytes = checked(driver().cuDeviceGetName(128, self._device), "naming the GPU")
        return name.partition(b"\0")[0].decode() + self._arch_suffix

    def _attribute(self, name: str) -> int:
        attribute = getattr(driver().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(checked(driver().cuDeviceGetAttribute(attribute, self._device), name))

    def _create_pool(self) -> Any:
        cu = driver()
        properties = cu.CUmemPoolProps()
        properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self.ordinal
        pool = checked(cu.cuMemPoolCreate(properties), "creating a memory pool")
        threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        checked(cu.cuMemPoolSetAttribute(pool, threshold, cu.cuuint64_t(_POOL_KEEPS_BYTES)), "pool")
        return pool

    @contextmanager
    def current(self) -> Iterator[None]:
        """Makes the context current, and allows set-up calls while a graph is being captured."""
        cu = driver()
        relaxed = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        checked(cu.cuCtxPushCurrent(self.context), "entering the GPU's context")
        mode = checked(cu.cuThreadExchangeStreamCaptureMode(relaxed), "leaving capture")
        try:
            yield
        finally:
            cu.cuThreadExchangeStreamCaptureMode(mode)
            cu.cuCtxPopCurrent()

    def runs(self, sku_backend: str, siblings: Collection[str]) -> bool:
        return sku_backend != "numpy"

    @property
    def kernels(self) -> list[Kernel]:
        """Those loaded so far, in that order."""
        return [*self._functions]

    def load(self, kernels: Iterable[Kernel]) -> None:
        if jobs := [(k, self.compile_target) for k in kernels if k not in self._functions]:
            for (kernel, _), cubin in cubins_for(jobs).items():
                self._functions[kernel] = self._function(kernel, cubin)

    def _function(self, kernel: Kernel, cubin: Cubin) -> int:
        assert self.gpu is not None
        cu, action = driver(), f"loading {kernel.name}"
        attribute = cu.CUfunction_attribute
        with self.current():
            module = checked(cu.cuModuleLoadData(cubin.image), action)
            function = checked(cu.cuModuleGetFunction(module, cubin.symbol.encode()), action)
            static = cu.cuFuncGetAttribute(attribute.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function)
            dynamic = self.gpu.shared_bytes - checked(static, action)
            limits = {attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: dynamic}
            if self.gpu.has_clusters:
                limits[attribute.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED] = 1
            for name, limit in limits.items():
                checked(cu.cuFuncSetAttribute(function, name, limit), action)
        return int(function)

    def program(self, built: Builder) -> _native.Program:
        self.load([step.kernel for step in built.steps if isinstance(step, Launch)])
        program = _native.Program(self.target, built.resources, False)
        for step in built.steps:
            if isinstance(step, Launch):
                step.add_to(program, self._functions[step.kernel])
            elif isinstance(step, Callback):
                step.add_to(program)
            else:
                add_calls(program, step, libraries.load)
        return program

    def copy(self, target: int, source: int, nbytes: int, stream: int) -> None:
        with self.current():
            checked(driver().cuMemcpyAsync(target, source, nbytes, stream), "copying")
            checked(driver().cuStreamSynchronize(stream), "copying")
        _native.raise_own_fault()

    def fill(self, address: int, byte: int, nbytes: int, stream: int) -> None:
        with self.current():
            checked(driver().cuMemsetD8Async(address, byte, nbytes, stream), "filling")

    def synchronize(self) -> None:
        with self.current():
            checked(driver().cuCtxSynchronize(), f"waiting for cuda:{self.ordinal}")
        _native.release_finished()
        _native.raise_any_fault()

    def begin_capture(self) -> int:
        """Returns a stream, whose calls are recorded until `end_capture`."""
        cu = driver()
        with self.current():
            try:
                stream = self._idle_streams.pop()
            except IndexError:
                stream = int(checked(cu.cuStreamCreate(1), "creating a stream"))  # non-blocking
            relaxed = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
            checked(cu.cuStreamBeginCapture(stream, relaxed), "starting a graph")
        return stream

    def end_capture(self, stream: int, keep: bool) -> Any:
        """Returns the executable graph, or None unless `keep`."""
        cu = driver()
        with self.current():
            ended = cu.cuStreamEndCapture(stream)
            self._idle_streams.append(stream)
            if ended[0] and not keep:
                return None
            graph = checked(ended, "recording a graph")
            try:
                return checked(cu.cuGraphInstantiate(graph, 0), "loading a graph") if keep else None
            finally:
                cu.cuGraphDestroy(graph)

    def destroy_graph(self, executable: Any) -> None:
        with self.current():
            driver().cuGraphExecDestroy(executable)

    def free_bytes(self) -> int | None:
        with self.current():
            return int(checked(driver().cuMemGetInfo(), "reading free memory")[0])


def add_calls(program: _native.Program, step: Calls, load: Any) -> None:
    calls = [
        call.encoded(libraries.function_address(load(call.library), call.symbol))
        for call in step.calls
    ]
    program.add_calls(calls, step.mutex, step.code)
