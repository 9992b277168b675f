"""CUDA graphs: the calls of a block or a function, recorded once and launched again as one."""

import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from copy import deepcopy
from typing import Any, Generic, NamedTuple, Self, TypeVar

from baracuda_core import _native, backends
from baracuda_core.api import streams
from baracuda_core.api.memory import empty
from baracuda_core.api.tensor import Tensor
from baracuda_core.api.transfer import asarray, copy_into
from baracuda_core.base import forks
from baracuda_core.base.errors import ArgumentValueError, BackendError
from baracuda_core.base.spec import Spec, as_device, ordinal_of
from baracuda_core.planning import sharing

Result = TypeVar("Result")


class Graph:
    """Records this thread's `bc.ops` calls in a `with` block, and does not run them.

    `replay` runs them on the same tensors, which live as long as the graph.
    """

    def __init__(self, device: Any = "cuda") -> None:
        from baracuda_core.backends.cuda.device import open_device

        self.device = as_device(device)
        if self.device == "cpu":
            raise ArgumentValueError("Graph: 'device' must be a GPU; bc.graphed serves the CPU too")
        self._backend = open_device(ordinal_of(self.device))
        self._executable: Any = None
        self._scope: ExitStack | None = None

    def __enter__(self) -> Self:
        if self._scope or streams.current_stream() in streams.recording:
            raise BackendError("Graph: a graph records one block, and blocks do not nest")
        self._stream = self._backend.begin_capture()
        streams.recording.add(self._stream)
        self._scope = ExitStack()
        self._scope.enter_context(streams.stream(self._stream))
        self._recording = _native.Recording(ordinal_of(self.device))
        self._recording.start()
        self._scope.callback(self._recording.stop)
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        assert self._scope is not None
        self._scope.close()
        streams.recording.remove(self._stream)
        self._executable = self._backend.end_capture(self._stream, keep=failure is None)
        if self._executable is not None:
            weakref.finalize(self, self._backend.destroy_graph, self._executable).atexit = False

    def replay(self) -> None:
        """Launches the calls. They take a stream, and are ordered, as one call of an op is."""
        if self._executable is None:
            raise BackendError("Graph: nothing was recorded; make the calls within `with graph:`")
        self._recording.replay(int(self._executable))


class _Recorded(NamedTuple):
    graph: Graph
    inputs: list[Tensor]
    written: list[int]  # among the inputs
    results: Any


class graphed(Generic[Result]):
    """A function of tensors, replayed from one graph for each set of shapes and dtypes.

    Each call copies its arguments, from any device, to the tensors that were recorded, and copies
    back those that the function writes. It returns copies of the results or, with `reuse_results`,
    the recorded ones, which the next call overwrites. On the CPU it calls the function.
    """

    def __init__(
        self, function: Callable[..., Result], device: Any = None, *, reuse_results: bool = False
    ) -> None:
        self.function, self.reuse_results = function, reuse_results
        self.device = backends.default_device() if device is None else as_device(device)
        self._recorded: dict[object, _Recorded] = {}
        self._lock = forks.Lock()

    def __call__(self, *arguments: Any) -> Result:
        tensors = [asarray(x) for x in arguments]
        if self.device == "cpu" or streams.current_stream() in streams.recording:
            return self.function(*(asarray(x, device=self.device) for x in tensors))
        with self._lock:
            recorded = self._record(tensors)
            if self._needs_its_own_memory(recorded, tensors):
                inputs = [asarray(x, device=self.device) for x in tensors]
                results = self.function(*inputs)
            else:
                inputs, results = recorded.inputs, self._replay(recorded, tensors)
            for i in recorded.written:
                if inputs[i] is not tensors[i]:
                    copy_into(tensors[i], inputs[i])
            return results

    def _record(self, tensors: Sequence[Tensor]) -> _Recorded:
        key = tuple((x.shape, x.dtype) for x in tensors)
        if key not in self._recorded:
            inputs = [empty(Spec(*pair, None, self.device)) for pair in key]
            with Graph(self.device) as graph:
                results = self.function(*inputs)
            written = [i for i, x in enumerate(inputs) if graph._recording.use_of(x)[1]]
            self._recorded[key] = _Recorded(graph, inputs, written, results)
        return self._recorded[key]

    def _replay(self, recorded: _Recorded, tensors: Sequence[Tensor]) -> Result:
        for pair in zip(recorded.inputs, tensors):
            copy_into(*pair)
        recorded.graph.replay()
        results: Result = recorded.results if self.reuse_results else deepcopy(recorded.results)
        return results

    def _needs_its_own_memory(self, recorded: _Recorded, tensors: Sequence[Tensor]) -> bool:
        """Whether an argument shares memory with another, or with a tensor that the function
        closes over, and one of the two is written. A copy would not see that write."""
        for i in recorded.written:
            if tensors[i].readonly:
                raise ArgumentValueError(f"graphed: argument {i} is written, but is read-only")
            for j, other in enumerate(tensors):
                if i != j and sharing.overlap(_placed(tensors[i]), _placed(other)):
                    if other.device != self.device:
                        raise ArgumentValueError(
                            f"graphed: arguments {i} and {j} share memory that is written; "
                            f"move it to {self.device}"
                        )
                    return True
        uses = (recorded.graph._recording.use_of(x) for x in tensors)
        return any(
            written or (read and i in recorded.written) for i, (read, written) in enumerate(uses)
        )


def _placed(tensor: Tensor) -> sharing.Placed:
    return sharing.Placed(tensor.data_ptr, tensor.spec)
