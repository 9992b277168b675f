"""Where PyTorch guesses an axis from the shape, JAX takes the last."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from baracuda_core.base.errors import ArgumentValueError
from baracuda_core.catalog.op import Op


def guesses_axis(op: Op) -> bool:
    """`_stacklevel` is that of PyTorch's warning about its guess. `cross` warns without one."""
    return "_stacklevel" in op.names or op.name == "cross"


def on_last_axis(op: Op, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` takes the op's arguments."""
    at = op.names.index("dim")

    @wraps(function)
    def with_axis(*args: Any, **kwargs: Any) -> Any:
        if kwargs.get("axis", -1) is None:
            raise ArgumentValueError(
                f"{op.name}: it takes one axis, and not axis=None; name one, or flatten the input"
            )
        if len(args) > at:
            args = *args[:at], -1 if args[at] is None else args[at], *args[at + 1 :]
        elif "axis" not in kwargs and kwargs.get("dim") is None:
            kwargs["dim"] = -1
        return function(*args, **kwargs)

    return with_axis
