"""The Python functions that entries name. Each asks for what it needs by its parameters' names.

A keyword-only parameter is a trait: the entry gives its value, which must fit its annotation.
"""

import importlib
from collections.abc import Callable, Mapping
from typing import Any

from baracuda_core.base import forks
from baracuda_core.base.errors import RegistryError, suggestion


class Hook:
    def __init__(self, path: str, module: str | None, traits: Mapping[str, Any]) -> None:
        """`path` is `module:function` under baracuda_core.families, or a function of `module`."""
        named, _, function = path.rpartition(":")
        self.path = f"{named or module}:{function}"
        package = "" if self.path.startswith("baracuda_core.") else "baracuda_core.families."
        try:
            with forks.held_off():
                source = importlib.import_module(f"{package}{named or module}")
        except ModuleNotFoundError as error:
            raise RegistryError(f"cannot find {self.path}: {error}") from None
        if not hasattr(source, function):
            raise RegistryError(f"cannot find {self.path}{suggestion(function, vars(source))}")
        self.function: Callable[..., Any] = getattr(source, function)
        code = self.function.__code__
        names = code.co_varnames[: code.co_argcount]
        required = len(names) - len(self.function.__defaults__ or ())
        self.names, self.required = names, names[:required]
        self.trait_names = code.co_varnames[len(names) :][: code.co_kwonlyargcount]
        self.traits = {name: self._trait(name, traits) for name in self.trait_names}

    def _trait(self, name: str, traits: Mapping[str, Any]) -> Any:
        from baracuda_core.catalog.schema import validated  # pydantic is slow to import

        if name in traits:
            kind = self.function.__annotations__.get(name, Any)
            value = traits[name]
            return value if type(value) is kind else validated(kind, value, f"traits: {name}", True)
        if name not in (defaults := self.function.__kwdefaults__ or {}):
            close = "".join(f", not {given!r}" for given in traits if suggestion(given, [name]))
            raise RegistryError(f"traits: {self.path} needs {name!r}{close}")
        return defaults[name]

    def also_takes(self, *names: str) -> None:
        """For a function that gathers keywords."""
        self.names, self.required = (*self.names, *names), (*self.required, *names)

    def __call__(self, available: Mapping[str, Any]) -> Any:
        """A parameter with a default may be missing, so that one function can serve several ops."""
        given = {name: available[name] for name in self.names if name in available}
        return self.function(**given, **self.traits)
