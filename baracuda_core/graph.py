"""CUDA graphs: the calls of a block or a function, recorded once and launched again as one."""

import weakref
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Generic, Self, TypeVar

from baracuda_core import backends, ops, streams
from baracuda_core.backends import faults
from baracuda_core.errors import ArgumentValueError, BackendError
from baracuda_core.spec import Spec, as_device, ordinal_of
from baracuda_core.tensor import Tensor, empty
from baracuda_core.transfer import asarray, copy_into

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
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        assert self._scope is not None
        self._scope.close()
        streams.recording.remove(self._stream)
        self._executable = self._backend.end_capture(self._stream, keep=failure is None)
        if self._executable is not None:
            weakref.finalize(self, self._backend.destroy_graph, self._executable).atexit = False

    def replay(self) -> None:
        """Launches the calls on the current stream, which alone orders them with other work."""
        if self._executable is None:
            raise BackendError("Graph: nothing was recorded; make the calls within `with graph:`")
        faults.raise_pending(self._backend.fault_address)
        self._backend.launch_graph(self._executable, streams.current_stream())


class graphed(Generic[Result]):
    """A function of tensors, replayed from one graph for each set of shapes and dtypes.

    Each call copies its arguments, from any device, to the tensors that were recorded, and returns
    the recorded results, which the next call overwrites. On the CPU it calls the function.
    """

    def __init__(self, function: Callable[..., Result], device: Any = None) -> None:
        self.function = function
        self.device = backends.default_device() if device is None else as_device(device)
        self._recorded: dict[object, tuple[Graph, list[Tensor], Result]] = {}

    def __call__(self, *arguments: Any) -> Result:
        if self.device == "cpu":
            return self.function(*(asarray(x, device="cpu") for x in arguments))
        tensors = [asarray(x) for x in arguments]
        key = tuple((x.shape, x.dtype) for x in tensors)
        if key not in self._recorded:
            inputs = [empty(Spec(x.shape, x.dtype, None, self.device)) for x in tensors]
            with Graph(self.device) as graph:
                results = self.function(*inputs)
            self._recorded[key] = graph, inputs, results
        graph, inputs, results = self._recorded[key]
        for target, source in zip(inputs, tensors):
            if source.device == self.device:
                ops.astype(source, target.dtype, out=target)
            else:
                copy_into(target, source)
        graph.replay()
        return results
