from collections.abc import Callable, Sequence
from typing import Any

from baracuda_core.spec import Description
from baracuda_core.tensor import Tensor

_Holes = Sequence[tuple[int, int, int, int]]

class Array:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> tuple[int, ...]: ...
    @property
    def data_ptr(self) -> int: ...
    @property
    def readonly(self) -> bool: ...
    def _describe(self) -> Description: ...
    def _export(self, stream: int, versioned: bool, /) -> Any: ...
    def _view(
        self, shape: Sequence[int], strides: Sequence[int], code: int, offset: int, /
    ) -> Tensor: ...

class Target:
    def __init__(
        self, library: str, context: int, pool: int, stream: int, fault: int, /
    ) -> None: ...

class Mutex: ...

class PerStream:
    def __init__(self, create: Callable[[int], int], /) -> None: ...
    @property
    def address(self) -> int: ...

class Program:
    def __init__(self, target: Target | None, resources: object, synchronous: bool) -> None: ...
    def rehearse(self, addresses: Sequence[int], numbers: int, stream: int, /) -> None: ...
    def add_launch(
        self,
        name: str,
        function: int,
        grid: Sequence[int],
        block: Sequence[int],
        shared: int,
        attributes: Sequence[Sequence[int]],
        data: bytes,
        holes: _Holes,
        offsets: Sequence[int],
        /,
    ) -> None: ...
    def add_calls(
        self, calls: Sequence[tuple[str, int, int, bytes, _Holes]], mutex: Mutex | None
    ) -> None: ...
    def add_callback(self, function: Callable[[Any, Any, int], None], /) -> None: ...

class Framework:
    def __init__(
        self,
        types: Sequence[type],
        busy: Sequence[Callable[[], object]] = ...,
        records_gradients: Callable[[], bool] | None = ...,
        stream: Callable[[int], int] | None = ...,
        address: Callable[[Any], int] | None = ...,
        wrote: Callable[[Any], None] | None = ...,
        refused: Callable[[str, BaseException], None] | None = ...,
    ) -> None: ...

class Plan:
    def __init__(
        self,
        program: Program,
        ordinal: int,
        written: Sequence[int],
        visible: int,
        gather: Callable[..., Any] | None,
    ) -> None: ...
    def add_tensor(self, shape: Sequence[int], strides: Sequence[int], code: int, /) -> None: ...
    def add_result(
        self,
        source: int,
        make: Callable[..., Any] | None,
        arguments: tuple[Any, ...],
        keywords: tuple[str, ...],
        has_slot: bool,
    ) -> None: ...

class Dispatcher:
    def __init__(
        self,
        name: str,
        parameters: Sequence[str],
        keyings: Sequence[int],
        resolve: Callable[[Any, Any], Plan],
        framework: Framework | None,
    ) -> None: ...
    def builtin(self) -> Callable[..., Any]: ...

def set_tensor_class(cls: type, /) -> None: ...
def import_array(object: Any) -> Tensor: ...
def empty(shape: Sequence[int], strides: Sequence[int], code: int, ordinal: int, /) -> Tensor: ...
def swap_stream(stream: int, /) -> int: ...
def release_finished() -> None: ...
def cached_plans() -> int: ...
def clear_plans() -> None: ...
def xla_handlers(
    resolve: Callable[[str, int], tuple[Program, Sequence[complex]]], /
) -> tuple[Any, Any]: ...
