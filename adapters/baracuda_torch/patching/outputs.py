"""The output of a compiled model in training.

A compiled graph computes every tensor that leaves it. So the output leaves with a `Promise` for
its logits, which becomes a tensor when it is first reached, within the graph or after it.
"""

from collections import OrderedDict
from functools import cache
from typing import Any

import torch

from baracuda_torch.patching.logits import Promise


def _resolve(output: Any) -> None:
    held = OrderedDict.get(output, "logits")
    if isinstance(held, Promise):
        output["logits"] = held.logits()


@cache
def deferring_class(base: Any) -> Any:
    """A subclass of one of transformers' output classes."""

    class Output(base):  # type: ignore[misc]
        @property
        def logits(self) -> Any:
            _resolve(self)
            return OrderedDict.get(self, "logits")

        # The logits are kept as an item alone: as an attribute they would hide the property from
        # torch.compile.
        def __setattr__(self, name: str, value: Any) -> None:
            if name != "logits":
                super().__setattr__(name, value)
            elif value is not None:
                self[name] = value

        def __setitem__(self, key: str, value: Any) -> None:
            if key == "logits":
                OrderedDict.__setitem__(self, key, value)
            else:
                super().__setitem__(key, value)

        def __getitem__(self, key: Any) -> Any:
            if isinstance(key, slice):
                return tuple(self[name] for name in list(self.keys())[key])
            name = list(self.keys())[key] if isinstance(key, int) else key
            if name not in self:
                raise KeyError(name)
            return getattr(self, name)

        def get(self, key: str, default: Any = None) -> Any:
            return self.logits if key == "logits" else super().get(key, default)

        def values(self) -> Any:
            _resolve(self)
            return super().values()

        def items(self) -> Any:
            held = OrderedDict.get(self, "logits")
            awaited = isinstance(held, Promise) and held.awaits_float
            if not (awaited and torch.compiler.is_dynamo_compiling()):
                _resolve(self)
            return super().items()

        def __reduce__(self) -> Any:
            return base, (), None, None, iter(self.items())

    return Output
