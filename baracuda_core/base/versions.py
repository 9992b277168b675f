"""The releases of each framework that Baracuda works with."""

import re
from collections.abc import Iterable
from pkgutil import resolve_name
from typing import NamedTuple

from baracuda_core.base.errors import BaracudaError


class VersionError(BaracudaError, ImportError):
    """A framework's release is too old, or lacks something that Baracuda needs."""


class Range(NamedTuple):
    """Releases after `newest` are untested. They are refused only for lacking something."""

    oldest: str
    newest: str

    def __str__(self) -> str:
        return self.oldest if self.oldest == self.newest else f"{self.oldest} to {self.newest}"


SUPPORTED = {
    "torch": Range("2.10", "2.14"),
    "jax": Range("0.10", "0.11"),
    "cupy": Range("14", "14"),
    "transformers": Range("5.1", "5.27"),
}


def release(version: str) -> tuple[int, ...]:
    """(2, 12, 0) for 2.12.0a0+git1f3: a build on the way to a release counts as that release."""
    numbers = re.match(r"v?(\d+(?:\.\d+)*)", version)
    return tuple(map(int, numbers[1].split("."))) if numbers else ()


def is_too_old(name: str, version: str) -> bool:
    return () < release(version) < release(SUPPORTED[name].oldest)


def is_untested(name: str, version: str) -> bool:
    newest = release(SUPPORTED[name].newest)
    return release(version)[: len(newest)] > newest


def install_command(name: str, distribution: str) -> str:
    oldest, newest = SUPPORTED[name]
    *major, last = release(newest)
    return f"pip install '{distribution}>={oldest},<{'.'.join(map(str, (*major, last + 1)))}'"


def _refusal(name: str, version: str, reason: str) -> VersionError:
    from importlib.metadata import packages_distributions

    distribution = packages_distributions().get(name, [name])[0]  # CuPy's names its CUDA
    return VersionError(
        f"{name} {version} {reason}. Baracuda supports {name} {SUPPORTED[name]}; "
        f"run {install_command(name, distribution)}",
        name=name,
    )


def require(name: str, version: str, needs: Iterable[str] = ()) -> None:
    """Raises VersionError if `version` of the framework `name` is too old, or lacks one of the
    names in `needs`, each written `module:attribute`."""
    if is_too_old(name, version):
        raise _refusal(name, version, "is too old")
    for needed in needs:
        try:
            resolve_name(needed)
        except (ImportError, AttributeError) as error:
            raise _refusal(name, version, f"lacks {needed.replace(':', '.')}") from error
