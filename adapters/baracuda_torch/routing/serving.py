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


def _refused(error: Exception) -> Any:
    """A kernel's error may be an earlier call's, which PyTorch would not raise again."""
    if any(
        frame.f_code is raise_fault.__code__ for frame, _ in traceback.walk_tb(error.__traceback__)
    ):
        raise error
    return NotImplemented


def attempt(dispatch: Callable[..., Any], *arguments: Any) -> Any:
    """NotImplemented leaves the call to PyTorch, which computes it or raises its own error."""
    try:
        return dispatch(*arguments, recording.settings(), None)
    except recording.REFUSALS as error:
        return _refused(error)


@cache
def server(func: Any) -> Callable[[Any, dict[str, Any]], Any]:
    """(args, kwargs) -> the call's results, or NotImplemented."""
    if not (translation := translation_of(func)):
        return lambda args, kwargs: NotImplemented
    named = defaults_of(func)
    keyings = [
        RUNTIME if "Tensor" in str(a.type) or a.name in translation.unread else STATIC
        for a in func._schema.arguments
    ]

    def function(ops: Namespace, *values: Any) -> Any:
        return results_of(ops, func, dict(zip(named, values)))

    dispatch = recording.dispatcher(str(func), keyings, function)
    omitted = [dict([*named.items()][count:]) for count in range(len(named) + 1)]

    def serve(args: Any, kwargs: dict[str, Any]) -> Any:
        rest = omitted[len(args)] | kwargs if kwargs else omitted[len(args)]
        try:
            return dispatch(*args, *rest.values(), recording.settings(), None)
        except recording.REFUSALS as error:
            return _refused(error)

    return serve
