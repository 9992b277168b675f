"""The Python functions that entries name. Each asks for what it needs by its parameters' names."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any

from baracuda_core.base import forks
from baracuda_core.base.errors import RegistryError


class Hook:
    def __init__(self, path: str, module: str | None) -> None:
        """`path` is `module:function` under baracuda_core.families, or a function of `module`."""
        named, _, function = path.rpartition(":")
        self.path = f"{named or module}:{function}"
        package = "" if self.path.startswith("baracuda_core.") else "baracuda_core.families."
        try:
            with forks.held_off():
                source = importlib.import_module(f"{package}{named or module}")
            self.function: Callable[..., Any] = getattr(source, function)
        except (ModuleNotFoundError, AttributeError) as error:
            raise RegistryError(f"cannot find {self.path}: {error}") from None
        code = self.function.__code__
        names = code.co_varnames[: code.co_argcount]
        required = len(names) - len(self.function.__defaults__ or ())
        self.names, self.required = names, names[:required]

    def also_takes(self, *names: str) -> None:
        """For a function that gathers keywords."""
        self.names, self.required = (*self.names, *names), (*self.required, *names)

    def __call__(self, available: Mapping[str, Any]) -> Any:
        """A parameter with a default may be missing, so that one function can serve several ops."""
        return self.function(**{name: available[name] for name in self.names if name in available})
