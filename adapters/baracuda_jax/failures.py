"""A call that fails on one of several devices.

XLA would stop that device, and leave the others waiting in their next collective. So the call is
guarded: it sets every bit of its results, which makes them NaN and its status -1, and goes on.
"""

from collections.abc import Sequence
from typing import Any, NoReturn

import jax

from baracuda_core.backends import backend_for, faults
from baracuda_core.base.errors import BackendError
from baracuda_core.base.log import log

TARGET, TEXT = "baracuda_failure", "None"  # of the custom call that raises
_latest: list[BaseException] = [BackendError("a call failed on a device of another process")]


def on_failure(
    device: str, agreed: bool, error: BaseException, stream: int, results: Sequence[tuple[int, int]]
) -> None:
    """Unless the devices have `agreed` to stop together, the error is left to bc.synchronize()."""
    for address, nbytes in results:
        if nbytes:
            backend_for(device).fill(address, 0xFF, nbytes, stream)
    log.error("%s: %s", type(error).__name__, error)
    _latest[0] = error.with_traceback(None)
    if not agreed:
        faults.defer(error)


def raise_latest() -> NoReturn:
    raise _latest[0].with_traceback(None)


def raised_on_all(axes: tuple[str, ...], status: Any, results: list[Any]) -> list[Any]:
    """The results, unless the call failed on any device along the mesh axes."""

    def raising() -> list[Any]:
        types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in results]
        return [*jax.ffi.ffi_call(TARGET, types)(call=TEXT)]

    passed: list[Any] = jax.lax.cond(jax.lax.psum(status, axes) < 0, raising, lambda: results)
    return passed
