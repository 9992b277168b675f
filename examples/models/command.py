"""The options that the examples share, and their errors."""

import sys
from collections.abc import Callable
from typing import Annotated, Any, Literal

import typer

import baracuda_core as bc

Device = Annotated[str | None, typer.Option(help="cpu or cuda:N. The first GPU by default.")]
Framework = Annotated[Literal["core", "torch", "jax", "cupy"], typer.Option(help="Whose tensors.")]


def require(condition: object, message: str) -> None:
    if not condition:
        raise bc.ArgumentValueError(message)


def supported(what: str, found: Any, *known: Any) -> None:
    if found not in known:
        choices = ", ".join(map(str, known))
        raise bc.UnsupportedError(f"{what} {found!r} is not supported, only {choices}")


def float_dtype(name: str) -> str:
    dtype = bc.Spec((), name).dtype.name
    supported("the dtype", dtype, "float32", "bfloat16", "float16")
    return dtype


def run(main: Callable[..., None]) -> None:
    """Ends with one line for whatever the user can mend."""
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command()(main)
    try:
        app()
    except (bc.BaracudaError, OSError, UnicodeError) as error:
        sys.exit(f"error: {' '.join(str(error).split())}")
