"""Layers, known by what their own `forward` computes.

A region is a run of its statements that only calls ops that we fuse, directly or through
submodules. The statements between regions, such as a cache's update, run as they are.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from inspect import Parameter, signature, unwrap
from typing import Any

import torch
from torch import nn

from baracuda_core.api.guards import Opaque, StandIn
from baracuda_core.base.trees import leaves
from baracuda_torch.patching import kinds, programs
from baracuda_torch.patching.classes import RETURNED_NONE, Replacement, with_body
from baracuda_torch.patching.probe import Probe, Probing
from baracuda_torch.patching.report import Skipped
from baracuda_torch.patching.statements import Method, Span, method_of

# A region's gradients arrive together, and DDP overlaps its transfers with the regions before it.
_MOST_PRODUCTS = 6
Ops = list[tuple[str, object]]


@dataclass(frozen=True)
class Regions:
    """The `Methods` of a class. With no spans, all of `forward` is one region."""

    parts: frozenset[str]
    spans: tuple[Span, ...] = ()

    def __call__(self, cls: Any) -> dict[str, Any]:
        body, fused = unwrap(cls.forward), partial(programs.fused, parts=self.parts)
        if not self.spans:
            inner = fused(body)
        elif (method := method_of(body)) and method.fits(self.spans):
            inner = method.rewritten(self.spans, fused)
        else:  # a pickle of another version of the class
            return {}
        decorated = with_body(cls.forward, inner)

        def forward(*args: Any, **kwargs: Any) -> Any:
            # A compiler is better served by the plain code, whose ops it can fuse across modules.
            if torch.compiler.is_compiling():
                return None
            return RETURNED_NONE if (result := decorated(*args, **kwargs)) is None else result

        return {"forward": forward}


def _is_too_long(ops: Ops) -> bool:
    return sum(name in kinds.PRODUCTS for name, _ in ops) > _MOST_PRODUCTS


def _kind(ops: Ops, parts: frozenset[str]) -> str | None:
    """A lone call of a submodule is that module's to fuse."""
    sources = {source for name, source in ops if name != "astype"}
    is_own = None in sources or len(sources) > 1
    kind = kinds.kind_of([name for name, _ in ops]) if is_own and not _is_too_long(ops) else None
    return None if kind == "linear" and "mlp" not in parts else kind


def _probed(probing: Probing, method: Method, position: int, known: dict[str, Any]) -> Ops | None:
    """A statement's ops, if it can be in a region. `known` gets what it assigns."""
    if not method.can_outline(position):
        return None
    function, inputs, outputs = method.outlined((position, position + 1))
    given = [known.get(name, Probe(probing, given=True)) for name in inputs[1:]]
    try:
        result = probing.run(function, *given)
    except Exception:
        return None
    if any(isinstance(x, StandIn) for x in leaves(result)) or _is_too_long(probing.ops):
        return None
    known.update(zip(outputs, result) if outputs else ())
    return probing.ops


def _runs(probing: Probing, method: Method) -> Iterator[tuple[Span, Ops]]:
    known: dict[str, Any] = {}
    start, ops = 0, Ops()
    for position in range(len(method.statements)):
        found = _probed(probing, method, position, known)
        if found is None or _is_too_long(ops + found):
            yield (start, position), ops
            start, ops = position + (found is None), []
            if found is None:
                known.clear()
        ops += found or []
    yield (start, len(method.statements)), ops


def replacement(module: nn.Module, parts: frozenset[str]) -> Replacement | None:
    body, probing = unwrap(type(module).forward), Probing(module, parts)
    required = [
        Probe(probing, given=True)
        for each in [*signature(body).parameters.values()][1:]
        if each.default is each.empty and each.kind < Parameter.VAR_POSITIONAL
    ]
    try:
        probing.run(body, *required)
        if not _is_too_long(probing.ops):
            kind = _kind(probing.ops, parts)
            return Replacement(kind, Regions(parts)) if kind else None
        reason = None
    except kinds.SwitchedOff:
        reason = None
    except Exception as error:
        reason = str(error) if isinstance(error, Opaque) else None
        reason = reason or "its code does more than call ops"
    if method := method_of(body):
        found = {span: kind for span, ops in _runs(probing, method) if (kind := _kind(ops, parts))}
        if found:
            return Replacement(", ".join(dict.fromkeys(found.values())), Regions(parts, (*found,)))
    own = [*module.parameters()]
    if reason and own and all(x.ndim == 1 for x in own) and not any(module.children()):
        raise Skipped(reason)  # by its parameters, it is a norm
    return None
