"""Registers our interfaces once transformers' models are imported, without importing them."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from baracuda_core.base import versions

_MODELS = "transformers.modeling_utils"


def _register() -> None:
    if not versions.is_too_old("transformers", sys.modules["transformers"].__version__):
        import_module("baracuda_torch.patching.interfaces")


class _Watcher:
    """A finder that leaves the work to the others, and follows it with `_register`."""

    searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != _MODELS or self.searching:
            return None
        self.searching = True  # under the import lock
        try:
            spec: Any = find_spec(name)
        finally:
            self.searching = False
        load = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            load(module)
            _register()

        spec.loader.exec_module = exec_module
        return spec  # type: ignore[no-any-return]


def register() -> None:
    if _MODELS in sys.modules:
        _register()
    else:
        sys.meta_path.insert(0, _Watcher())
