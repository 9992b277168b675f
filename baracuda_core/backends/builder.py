"""What a planner writes its steps with."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from baracuda_core.backends import faults
from baracuda_core.backends.arguments import (
    FAULT,
    WORD,
    Argument,
    Packed,
    i32,
    number,
    packed,
    struct,
)
from baracuda_core.backends.faults import Fault
from baracuda_core.backends.protocol import Backend, Gpu, Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import (
    CURRENT_STREAM,
    Call,
    Callback,
    Calls,
    Frame,
    Kernel,
    Launch,
    Step,
)
from baracuda_core.base.dtypes import DType, uint8
from baracuda_core.base.errors import BaracudaError, OutOfRangeError
from baracuda_core.base.preference import Preference
from baracuda_core.base.spec import VECTOR_BYTES, Number, Spec
from baracuda_core.base.value import Ops

WORKSPACE_ALIGNMENT = 256  # what NVIDIA's libraries ask for


class Builder:
    """Collects a plan's steps and workspace. `ops` adds the steps of other ops to the same plan."""

    ops: Ops

    def __init__(self, backend: Backend, device: str, prefer: Preference, name: str) -> None:
        self.backend, self.device, self.prefer, self.name = backend, device, prefer, name
        self.on_host = backend.gpu is None
        self.label = ""  # names the kernels that are generated for the op being planned
        self.forced = False  # the preference leaves no other SKU for the planner to defer to
        self.steps: list[Any] = []  # each a Step, or a loop or a product while `fusing`
        self.slots: list[Ref] = []
        self.algorithms = 1  # the most that any planner had to pick from
        self.has_faults = False  # whether a planner has named an error that the data may reveal
        self.given = 0  # slots; the rest are allocated for each call
        self.resources: list[object] = []  # kept alive with the plan
        self.workspace_bytes = 0
        self.workspace_top = 0
        self._workspace: Ref | None = None
        self._buffers: list[Ref] | None = None

    @property
    def fusing(self) -> bool:
        """Whether loops are being collected for the partitioner. Any other step is then refused."""
        return self._buffers is not None

    @contextmanager
    def collecting(self) -> Iterator[list[Ref]]:
        """Gives the buffers that `empty` makes meanwhile. They have no memory yet: number k has the
        slot ~k."""
        self._buffers = []
        try:
            yield self._buffers
        finally:
            self._buffers = None

    def _add(self, step: Step) -> None:
        if self.fusing:
            raise Refused("it is not made of loops")
        self.steps.append(step)

    @property
    def gpu(self) -> Gpu:
        assert self.backend.gpu is not None
        return self.backend.gpu

    @property
    def written(self) -> list[int]:
        """The caller's own slots that the plan writes to."""
        return [slot for slot, ref in enumerate(self.slots[: self.given]) if ref.writable]

    def algorithm(self, count: int) -> int:
        """Which of a library's `count` algorithms, best guess first, to use. Autotuning tries all;
        a planner need look past the first only if `prefer.choice` is set."""
        self.algorithms = max(self.algorithms, count)
        return min(self.prefer.choice[1], count - 1) if self.prefer.choice else 0

    def add_slot(self, ref: Ref, writable: bool) -> Ref:
        ref.ops, ref.slot, ref.offset, ref.writable = self.ops, len(self.slots), 0, writable
        self.slots.append(ref)
        return ref

    def empty(
        self, shape: Sequence[int], dtype: DType, strides: Sequence[int] | None = None
    ) -> Ref:
        """Dense workspace, which lasts until this op's planner returns or its `scratch` ends."""
        if self._buffers is not None:
            self._buffers.append(ref := Ref(shape, dtype, strides, self.device))
            ref.ops, ref.slot, ref.offset, ref.writable = self.ops, -len(self._buffers), 0, True
            return ref
        if self._workspace is None:
            self._workspace = self.add_slot(Ref((0,), uint8, None, self.device), writable=True)
        ref = self._workspace.view(shape, strides, self.workspace_top, dtype)
        # Even an empty tensor takes room, so that no two share an offset.
        self.workspace_top += (ref.nbytes // WORKSPACE_ALIGNMENT + 1) * WORKSPACE_ALIGNMENT
        self.workspace_bytes = max(self.workspace_bytes, self.workspace_top)
        self._workspace.shape = (self.workspace_bytes,)
        return ref

    @contextmanager
    def scratch(self) -> Iterator[None]:
        """Later steps take over the workspace that `empty` gives meanwhile."""
        top = self.workspace_top
        yield
        self.workspace_top = top

    def empty_like(self, spec: Spec) -> Ref:
        return self.empty(spec.shape, spec.dtype, spec.like().strides)

    def zeros(self, shape: Sequence[int], dtype: DType) -> Ref:
        return self.clear(self.empty(shape, dtype))

    def clear(self, ref: Ref) -> Ref:
        """Sets a dense tensor's bytes to zero."""
        if self.fusing:
            self.ops.zeros(ref.shape, dtype=ref.dtype, device=self.device, out=ref)
        elif self.on_host:
            self.host(lambda array: array.fill(0), ref)
        elif ref.size:
            self.call(Call("driver", "cuMemsetD8Async", (ref, 0, ref.nbytes, CURRENT_STREAM)))
        return ref

    def copy(self, target: Ref, source: Ref) -> Ref:
        """Converts and broadcasts as needed."""
        self.ops.astype(source.broadcast_to(target.shape), target.dtype, out=target)
        return target

    def dense(self, ref: Ref, dtype: DType | None = None) -> Ref:
        """`ref` if it is row-major, 16-byte aligned and of `dtype`; else such a copy."""
        dtype = dtype or ref.dtype
        if ref.is_contiguous and ref.align == VECTOR_BYTES and dtype is ref.dtype:
            return ref
        return self.copy(self.empty(ref.shape, dtype), ref)

    def scalar(self, value: Ref | Number | complex, dtype: DType) -> Packed:
        """The kernel argument Scalar<dtype>, for i64, f32, f64, c64 or c128."""
        if isinstance(value, Ref):
            return struct(value.to(dtype), number(0, dtype))
        return struct(None, number(value, dtype))

    def fault(self, message: str, error: type[BaracudaError] = OutOfRangeError) -> Fault:
        self.has_faults = True
        return Fault(error, f"{self.name}: {message}")

    def bad_index(self, argument: str) -> Fault:
        return self.fault(f"'{argument}' holds the index {{}}, which is out of range")

    def raising(self, fault: Fault) -> Packed:
        """The kernel argument Fault."""
        return struct(Packed(WORD, 8, [(0, FAULT, 0, 0)]), i32(faults.code_of(fault)))

    def launch(
        self,
        kernel: Kernel,
        grid: int | tuple[int, ...],
        block: int | tuple[int, ...],
        *arguments: Argument,
        shared_bytes: int = 0,
        cluster: int = 1,
        overlaps: bool = False,
    ) -> None:
        """An empty grid launches nothing. For `overlaps`, see ptx/overlap.cuh."""
        grid = (grid, 1, 1) if isinstance(grid, int) else (*grid, 1, 1)[:3]
        block = (block, 1, 1) if isinstance(block, int) else (*block, 1, 1)[:3]
        if 0 not in grid:
            members = [packed(argument) for argument in arguments]
            overlaps = overlaps and self.gpu.capability >= 90
            kernel = kernel.labelled(self.label)
            if self.prefer.batch_invariant:  # a formula must round alike in every instantiation
                kernel = kernel._replace(contracts=False)
            self._add(Launch(kernel, grid, block, shared_bytes, cluster, members, overlaps))

    def call(self, *calls: Call, mutex: Any = None, code: object = None) -> None:
        self._add(Calls(calls, mutex, code))
        self.resources.append(mutex)

    def callback(self, function: Callable[[Frame], None]) -> None:
        self._add(Callback(function))

    def host(self, function: Callable[..., object], *arguments: Any) -> None:
        """Calls `function` when the plan runs, with host Refs as arrays and Numbers as numbers."""

        def run(frame: Frame) -> None:
            function(*frame.value(arguments))

        self.callback(run)
