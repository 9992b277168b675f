"""The releases of each framework that Baracuda works with."""

import re
from typing import NamedTuple

from baracuda_core.errors import BaracudaError


class VersionError(BaracudaError, ImportError):
    """A framework's release is too old, or lacks something that Baracuda needs."""


class Range(NamedTuple):
    """Releases after `newest` are untested. They are refused only for lacking something."""

    oldest: str
    newest: str

    def __str__(self) -> str:
        return self.oldest if self.oldest == self.newest else f"{self.oldest} to {self.newest}"


SUPPORTED = {
    "torch": Range("2.11", "2.14"),
    "jax": Range("0.10", "0.11"),
    "cupy": Range("14", "14"),
    "transformers": Range("5.17", "5.27"),
}


def release(version: str) -> tuple[int, ...]:
    """(2, 12, 0) for 2.12.0a0+git1f3: a build on the way to a release counts as that release."""
    numbers = re.match(r"v?(\d+(?:\.\d+)*)", version)
    return tuple(map(int, numbers[1].split("."))) if numbers else ()


def refusal(name: str, version: str, reason: str) -> VersionError:
    oldest, newest = supported = SUPPORTED[name]
    *major, last = release(newest)
    beyond = ".".join(map(str, (*major, last + 1)))
    return VersionError(
        f"{name} {version} {reason}. Baracuda supports {name} {supported}; "
        f"run pip install '{name}>={oldest},<{beyond}'",
        name=name,
    )


def require(name: str, version: str) -> None:
    """Raises VersionError if `version` of the framework `name` is older than the oldest."""
    if release(version) < release(SUPPORTED[name].oldest):
        raise refusal(name, version, "is too old")
