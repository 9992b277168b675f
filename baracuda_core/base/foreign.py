"""What DLPack does not say of other libraries' tensors. None of them is imported here: whoever has
one of its tensors has done that."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

MASKED = "is a masked array, whose mask would be lost; pass its filled(...) or compressed()"


class Library(NamedTuple):
    """Read by native/producer.cpp, once for each type."""

    refusal: str | None = None
    immutable: bool = False  # for legacy capsules, which have no flag to say so
    stream: Callable[[int], int] | None = None  # the current one on a device
    wrote: Callable[[tuple[Any]], None] | None = None
    traces: Callable[[], bool] | None = None


def _derives(kind: type, module: str, name: str) -> bool:
    return issubclass(kind, getattr(sys.modules.get(module), name, ()))


def is_masked(kind: type) -> bool:
    return _derives(kind, "numpy.ma", "MaskedArray")


def library_of(kind: type) -> Library:
    if is_masked(kind):
        return Library(refusal=MASKED)
    if _derives(kind, "torch", "Tensor"):
        native = sys.modules["torch"]._C
        return Library(wrote=native._increment_version, traces=native._is_tracing)
    if _derives(kind, "cupy", "ndarray"):
        current = sys.modules["cupy"].cuda.get_current_stream
        return Library(stream=lambda ordinal: current(ordinal).ptr)
    return Library(immutable=kind.__module__.startswith("jax"))


def keeper_of(stream: int, ordinal: int) -> object:
    """What keeps a consumer's stream alive. CuPy destroys one with its object; PyTorch and XLA
    never do."""
    if cupy := sys.modules.get("cupy"):
        current = cupy.cuda.get_current_stream(ordinal)
        return current if current.ptr == stream else None
    return None
