"""What a module that calls transformers' AttentionInterface expects of it."""

import sys
from functools import cache
from inspect import unwrap
from typing import Any, NamedTuple

import torch

from baracuda_torch.patching import sources

_KEYWORDS = {"scaling", "dropout", "softcap", "s_aux", "position_bias"}
NAMES_KERNELS = "its code gives other arguments to any attention but 'eager' and 'sdpa'"


class Caller(NamedTuple):
    home: str
    eager: str | None  # the name of its own attention function there
    foreign: tuple[str, ...]  # the keywords which that function reads, and we do not
    names_kernels: bool


@cache
def caller(cls: Any) -> Caller | None:
    methods = [*sources.methods_of(cls)]
    for method in methods:
        names, scope = method.__code__.co_names, method.__globals__
        if "ALL_ATTENTION_FUNCTIONS" in names:
            eager = next((n for n in names if "eager" in n and callable(scope.get(n))), None)
            read = set()
            if eager:
                function = unwrap(scope[eager])
                strings = (x for x in sources.constants(function) if isinstance(x, str))
                read = {*sources.parameters(function)[5:], *strings}
            names_kernels = any("sdpa" in sources.constants(each) for each in methods)
            return Caller(scope["__name__"], eager, tuple(read - _KEYWORDS), names_kernels)
    return None


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def facts(cls: Any) -> tuple[Any, ...]:
    """A Caller's fields, in the form that Dynamo takes as a constant."""
    return tuple(caller(cls) or Caller("", None, (), False))


def wants_weights(options: dict[str, Any]) -> bool:
    """Not every model passes the keyword down to the modules whose outputs it records."""
    if options.get("output_attentions"):
        return True
    capturing = sys.modules.get("transformers.utils.output_capturing")
    if capturing is None:
        return False
    collector = capturing._active_collector
    if torch.compiler.is_dynamo_compiling() and not collector.compiling:
        return False
    return any("attentions" in name for name in collector.get() or ())
