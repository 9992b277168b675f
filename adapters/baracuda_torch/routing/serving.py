"""One aten call on real tensors, by our ops."""

import traceback
from collections.abc import Callable
from functools import cache
from typing import Any

from baracuda_core.backends.faults import raise_fault
from baracuda_core.catalog.signature import RUNTIME, STATIC
from baracuda_core.planning.namespace import Namespace
from baracuda_torch.routing import recording
from baracuda_torch.routing.table import (
    arguments_of,
    defaults_of,
    is_view,
    translated,
    translation_of,
)


def results_of(ops: Namespace, func: Any, arguments: dict[str, Any]) -> Any:
    """They share memory with an argument only if the op says so."""
    made = translated(ops, func, arguments)
    if is_view(func) or func._schema.is_mutable or not isinstance(ops, recording.AliasRecorder):
        return made
    return ops.apart(made, [*arguments.values()])


@cache
def _dispatcher(func: Any) -> Callable[..., Any] | None:
    if not (translation := translation_of(func)):
        return None
    keyings = [
        RUNTIME if "Tensor" in str(a.type) or a.name in translation.unread else STATIC
        for a in func._schema.arguments
    ]

    def function(ops: Namespace, *values: Any) -> Any:
        return results_of(ops, func, dict(zip(defaults_of(func), values)))

    return recording.dispatcher(str(func), keyings, function)


def attempt(dispatch: Callable[..., Any], *arguments: Any) -> Any:
    """NotImplemented leaves the call to PyTorch, which computes it or raises its own error."""
    try:
        return dispatch(*arguments, recording.settings(), None)
    except recording.REFUSALS as error:
        # A kernel's error may be an earlier call's, which PyTorch would not raise again.
        frames = traceback.walk_tb(error.__traceback__)
        if any(frame.f_code is raise_fault.__code__ for frame, _ in frames):
            raise
        return NotImplemented


def served(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The call's results, or NotImplemented."""
    dispatch = _dispatcher(func)
    return (
        attempt(dispatch, *arguments_of(func, args, kwargs).values())
        if dispatch
        else NotImplemented
    )
