"""A third backend: the CUDA planners' own steps and kernels, run on host memory."""

import ctypes
from collections.abc import Collection, Iterator

from baracuda_core import _native
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.cpu import CpuBackend
from baracuda_core.backends.cuda.absent import TYPICAL
from baracuda_core.backends.cuda.compiler import Job, cubins_for
from baracuda_core.backends.cuda.device import add_calls
from baracuda_core.backends.cuda.libraries import nvrtc_knows
from baracuda_core.backends.protocol import Gpu
from baracuda_core.backends.simulator import build
from baracuda_core.backends.steps import Callback, Frame, Kernel, Launch

# Few processors, so that small tests reach the paths that split work.
HOPPER = Gpu(90, 4, 227 << 10)
AMPERE = Gpu(80, 4, 163 << 10)
POISON = 0xFF  # NaN in every float type
_checked_templates: set[tuple[str, str, bool]] = set()


class Simulator(CpuBackend):
    """`nvrtc` is "templates" to compile the first use of each kernel template with NVRTC too, for
    every architecture that can run it, or "all" to do so for each kernel on this one as well.

    While `backwards` is set, blocks and threads run from last to first and fresh memory holds
    other bytes, so that a result which depends on either changes."""

    name = "simulator"
    backwards = False

    def __init__(self, gpu: Gpu = HOPPER, nvrtc: str | None = None) -> None:
        self.gpu, self.nvrtc = gpu, nvrtc
        self._built: set[Kernel] = set()
        self._fault = (ctypes.c_int32 * 2)()
        self.fault_address = ctypes.addressof(self._fault)
        self._target = _native.Target(build.runtime()._name, 0, 0, 0, self.fault_address)

    def runs(self, sku_backend: str, siblings: Collection[str]) -> bool:
        """NumPy stands in for NVIDIA's libraries, so that the ops around them can be run."""
        ours = {"kernel", "composite"}
        return sku_backend in ours or (
            sku_backend == "numpy" and bool(set(siblings) - ours - {"numpy"})
        )

    def program(self, built: Builder) -> _native.Program:
        self._compile([step for step in built.steps if isinstance(step, Launch)])
        program = _native.Program(self._target, (self, built.resources), True)
        slots = [(*x.byte_extent, x.writable, k >= built.given) for k, x in enumerate(built.slots)]

        def guard(frame: Frame) -> None:
            regions = [self.fault_address, self.fault_address + 8, True]
            for address, (low, high, writable, fresh) in zip(frame.addresses, slots):
                regions += address + low, address + high, writable
                if fresh:
                    ctypes.memset(address + low, POISON - self.backwards, high - low)
            array = (ctypes.c_int64 * len(regions))(*regions)
            build.runtime().simulator_prepare(array, len(regions) // 3, self.backwards)

        Callback(guard).add_to(program)
        for step in built.steps:
            if isinstance(step, Launch):
                step.add_to(program, self._function(step))
            elif isinstance(step, Callback):
                step.add_to(program)
            else:
                add_calls(program, step, lambda library: build.runtime())
        return program

    def _compile(self, launches: list[Launch]) -> None:
        if new := [launch.kernel for launch in launches if launch.kernel not in self._built]:
            build.build_all(dict.fromkeys(new))
            self._built.update(new)
        if jobs := [job for launch in launches for job in self._nvrtc_jobs(launch)]:
            cubins_for(jobs)

    def _function(self, launch: Launch) -> int:
        entry = build.entry(launch.kernel)
        declared = list(zip(entry.kinds.decode(), entry.sizes))
        passed = [(argument.kind[0], len(argument.data)) for argument in launch.arguments]
        agree = len(declared) == len(passed) and all(
            size == length and kind in (given, "s")
            for (kind, size), (given, length) in zip(declared, passed)
        )
        assert agree, f"{launch.kernel.name} takes {declared}, but its planner passes {passed}"
        assert self.gpu is not None
        assert launch.shared_bytes <= self.gpu.shared_bytes
        assert launch.cluster == 1 or self.gpu.has_clusters
        return ctypes.addressof(entry)

    def _nvrtc_jobs(self, launch: Launch) -> Iterator[Job]:
        assert self.gpu is not None
        if self.nvrtc == "all":
            yield launch.kernel, self.gpu.arch
        template = launch.kernel.source, launch.kernel.template, launch.cluster > 1
        if self.nvrtc and template not in _checked_templates:
            _checked_templates.add(template)
            for arch, gpu in TYPICAL.items():
                if (launch.cluster == 1 or gpu.has_clusters) and nvrtc_knows(gpu.capability):
                    yield launch.kernel, arch
