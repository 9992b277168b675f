"""Ops as PyTorch's dispatcher sees them, for tracing, modes and transforms.

Each has one of two schemas, whatever its signature: tensors and symbolic sizes go in lists, and the
other arguments in a string. `baracuda::NAME` is functional, and returns the op's results followed
by the new values of what it mutates. Unless those are running statistics, or the call saves results
for its backward pass, they are mutated by `baracuda::NAME_`.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch

from baracuda_core import Preference, catalog
from baracuda_core.api.front import Front, Values
from baracuda_core.base.spec import Spec
from baracuda_core.catalog.op import Op, Saved
from baracuda_core.planning import call_text
from baracuda_core.planning.flat import flatten, flatten_arguments
from baracuda_core.planning.inference import infer
from baracuda_core.planning.namespace import leaves, map_leaves
from baracuda_torch.batching import mapped_call
from baracuda_torch.tensors import empty, spec_of

_LIBRARY: Any = torch.library.Library("baracuda", "DEF")
_DEFINED: set[str] = set()
Tensors = Sequence[torch.Tensor]


def saved_in(written: Any) -> Saved:
    """From a call's text, which has the results' ranks where all are saved."""
    return written if type(written) is tuple else bool(written)


def read_call(op: Op, *call: Any) -> Any:
    """A program that an earlier release saved lacks the parameters that were added since."""
    values, *rest = call_text.read(*call)
    if len(values) < len(op.names):
        values = op.arguments(**dict(zip(op.names, values)))
    return values, *rest


def _result_specs(op: Op, values: Values, saved: Saved) -> tuple[list[Any], list[int]]:
    """And the positions, among the flat tensors, of those that the call mutates."""
    call = infer(op, values, spec_of)
    specs = op.asked(call.results, saved)
    mutated = op.mutated(call.arguments)
    return specs, [i for i, (name, _) in enumerate(call.tensors) if name in mutated]


def _run(
    front: Front, op: Op, values: Values, prefer: Preference, saved: Saved, out: Any = None
) -> Any:
    with torch.no_grad():
        results = front.dispatcher(op, saved)(*values, prefer, out)
    if results is NotImplemented:  # a subclass that left the call to us, and holds its own data
        flat = flatten_arguments(op, values)
        with torch._C.DisableTorchFunctionSubclass(), torch._C._DisableTorchDispatch():
            plain = [tensor.as_subclass(torch.Tensor) for tensor in flat.tensors]
        with torch.utils._python_dispatch._disable_current_modes(), torch._C._DisableFuncTorch():
            results = front.dispatcher(op, saved)(*flat.filled(plain), prefer, out)
    return results


def _define(
    op: Op, name: str, schema: str, real: Callable[..., Any], fake: Callable[..., Any]
) -> Any:
    # A result's strides follow those of the arguments, so the compiler must leave them alone.
    tags = [torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides]
    tags += [torch.Tag.cudagraph_unsafe] * op.entry.synchronizes
    _DEFINED.add(name)
    _LIBRARY.define(name + schema, tags=tags)
    _LIBRARY.impl(name, real, "CompositeExplicitAutograd")
    torch.library.register_fake(f"baracuda::{name}", fake, lib=_LIBRARY)
    return getattr(torch.ops.baracuda, name).default


def _records(tensors: Tensors) -> bool:
    """Whether a traced graph is run with gradients, as an exported one may be."""
    return torch.is_grad_enabled() and any(t.requires_grad for t in tensors)


def _below_autograd(overload: Any, keys: Any, *arguments: Any) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return overload.redispatch(keys & torch._C._after_autograd_keyset, *arguments)


@cache
def _functional(front: Front, op: Op) -> Any:
    def purely(run: Callable[..., Any], tensors: Tensors, sizes: Sequence[int], text: str) -> Any:
        mutated = call_text.parsed(text)[3]
        tensors = [t.clone() if i in mutated else t for i, t in enumerate(tensors)]
        values, prefer, saved, _ = read_call(op, text, tensors, sizes)
        results = [*leaves(run(values, Preference(*prefer), saved_in(saved)))]
        if op.entry.view:  # one that is a view only for some strides may meet other strides here
            results = [t.clone() if t._is_view() or t is tensors[0] else t for t in results]
        return [*results, *(tensors[i] for i in mutated)]

    def real(*arguments: Any) -> Any:
        return purely(partial(_run, front, op), *arguments)

    def fake(tensors: Tensors, sizes: Sequence[int], text: str) -> Tensors:
        values, _, saved, mutated = read_call(op, text, tensors, sizes, lambda _: 0.0)
        meta = "meta" if any(t.device.type == "meta" for t in tensors) else None
        specs: list[Spec] = list(leaves(_result_specs(op, values, saved_in(saved))[0]))
        return [*(empty(s, meta) for s in specs), *(torch.empty_like(tensors[i]) for i in mutated)]

    def recorded(values: Values, prefer: Preference, saved: Saved) -> Any:
        return op.asked(front.results(op, values, prefer, bool(saved)), saved)

    def with_autograd(keys: Any, tensors: Tensors, *rest: Any) -> Any:
        if _records(tensors):
            return purely(recorded, tensors, *rest)
        return _below_autograd(overload, keys, tensors, *rest)

    def mapped(info: Any, axes: Any, tensors: Tensors, sizes: Sequence[int], text: str) -> Any:
        def run(values: Values, prefer: Preference, saved: Saved) -> Any:
            flat = flatten_arguments(op, values)
            return mapped_call(front, op, flat, axes[0], info.batch_size, prefer, saved).tensors

        made = purely(run, tensors, sizes, text)
        updated = [axes[0][i] for i in call_text.parsed(text)[3]]
        return made, [0] * (len(made) - len(updated)) + updated

    schema = "(Tensor[] tensors, SymInt[] sizes, str call) -> Tensor[]"
    overload = _define(op, op.name, schema, real, fake)
    _LIBRARY.impl(op.name, with_autograd, "Autograd", with_keyset=True)
    torch.library.register_vmap(overload, mapped, lib=_LIBRARY)
    return overload


@cache
def _mutating(front: Front, op: Op) -> Any:
    def unpacked(reads: Tensors, writes: Tensors, sizes: Sequence[int], text: str) -> Any:
        """The arguments of `front.results`. The results follow what is mutated, in `writes`."""
        mutated = call_text.read(text, range(len(reads) + len(writes)), sizes)[3]
        unread, unwritten = iter(reads), iter(writes)
        inputs = range(len(reads) + len(mutated))
        tensors = [next(unwritten if i in mutated else unread) for i in inputs]
        values, prefer, _, _ = read_call(op, text, tensors, sizes)
        return op, values, Preference(*prefer), False, list(unwritten) or None

    def real(*arguments: Any) -> None:
        _run(front, *unpacked(*arguments))

    def with_autograd(keys: Any, reads: Tensors, writes: Tensors, *rest: Any) -> None:
        if _records([*reads, *writes]):
            front.results(*unpacked(reads, writes, *rest))
        else:
            _below_autograd(overload, keys, reads, writes, *rest)

    schema = "(Tensor[] reads, Tensor(a!)[] writes, SymInt[] sizes, str call) -> ()"
    overload = _define(op, f"{op.name}_", schema, real, lambda *_: None)
    _LIBRARY.impl(f"{op.name}_", with_autograd, "Autograd", with_keyset=True)
    return overload


def _on_host(number: Any) -> Any:
    """The compiler keeps a float symbolic only as an operand of its own arithmetic."""
    return torch.ones((), dtype=torch.float64, device="cpu") * number


def call(front: Front, op: Op, values: Values, prefer: Preference, saved: Saved) -> list[Any]:
    saved = op.differentiable and saved
    specs, mutated = _result_specs(op, values, saved)
    as_tensor = _on_host if op.name == "fused" else None
    template, tensors, sizes = call_text.abstracted(op, values, as_tensor)
    # Inductor's disk cache knows a call by its text alone, and a release may change what is saved.
    ranks = [spec.ndim for spec in leaves(specs)] if saved is True else saved
    text = call_text.write([template, tuple(prefer), ranks, mutated])
    if mutated and not (op.keeps_statistics or (saved and op.entry.saved)):
        results: list[Any] = map_leaves(empty, specs)
        reads = [t for i, t in enumerate(tensors) if i not in mutated]
        _mutating(front, op)(reads, [*(tensors[i] for i in mutated), *leaves(results)], sizes, text)
        return results
    made = _functional(front, op)(tensors, sizes, text)
    layout = flatten(op.results, specs)
    for i, new in zip(mutated, made[len(layout.tensors) :]):
        tensors[i].copy_(new)
    return layout.filled(made)


def define_on_demand(front: Front) -> None:
    """A loaded program or a cached graph asks for its ops by name, before any has been called."""

    class Ops(torch._ops._OpNamespace):
        __module__ = "torch._ops"  # ops are saved under their namespace's module

        def __getattr__(self, name: str) -> Any:
            try:
                return super().__getattr__(name)
            except AttributeError:
                if name in _DEFINED or name.removesuffix("_") not in catalog.names():
                    raise
            (_mutating if name.endswith("_") else _functional)(
                front, catalog.find(name.removesuffix("_"))
            )
            return super().__getattr__(name)

    vars(torch.ops)["baracuda"] = Ops("baracuda")
