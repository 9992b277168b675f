"""Every error derives from BaracudaError and from the built-in that a caller would catch."""

import difflib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np


class BaracudaError(Exception):
    """The base of all of Baracuda's errors."""


class ArgumentTypeError(BaracudaError, TypeError):
    """An argument has the wrong type or dtype."""


class ArgumentValueError(BaracudaError, ValueError):
    """An argument has the wrong value, shape or device."""


class OutOfRangeError(BaracudaError, IndexError, ValueError):
    """An index or an axis is out of range."""


class OutOfMemoryError(BaracudaError, MemoryError):
    """An allocation failed."""


class UnsupportedError(BaracudaError, NotImplementedError, ValueError):
    """The call is valid, but no SKU serves it here."""

    verdicts: Sequence[tuple[Any, str | None]] = ()  # each SKU, and why it was refused

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the verdicts: their SKUs belong to this process's registry."""
        return type(self), self.args, {k: v for k, v in vars(self).items() if k != "verdicts"}


class BackendError(BaracudaError, RuntimeError):
    """The driver or a library is missing, or reported a failure."""


class CompileError(BackendError):
    """A kernel did not compile."""


class LinAlgError(BaracudaError, RuntimeError, np.linalg.LinAlgError):
    """A matrix is singular, indefinite or not finite, or a solver did not converge."""


class FormatError(BaracudaError, ValueError):
    """A model file is truncated or inconsistent, or holds a format that is not known."""


class RegistryError(BaracudaError, ValueError):
    """A registry file is malformed."""


def suggestion(name: object, known: Iterable[str]) -> str:
    """The end of a message about a name that is not known."""
    close = difflib.get_close_matches(str(name), sorted({*known} - {name}), 3)
    return f"; did you mean {' or '.join(close)}?" if close else ""


def require(condition: object, message: str) -> None:
    """Raises ArgumentValueError unless `condition` holds. The op's name is added further up."""
    if not condition:
        raise ArgumentValueError(message)
