"""Packages that only some users need, imported at their first use."""

from importlib import import_module
from typing import Any

from baracuda_core.base.errors import BackendError


def need(package: str, extra: str = "models") -> Any:
    try:
        return import_module(package)
    except ImportError as error:
        raise BackendError(
            f"the package {package!r} cannot be imported ({error}); "
            f"run pip install '.[{extra}]' in Baracuda's source folder"
        ) from error
