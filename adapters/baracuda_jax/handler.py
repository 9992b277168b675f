"""What XLA runs for a custom call: the plan that its text describes."""

from collections.abc import Sequence
from functools import partial
from operator import sub
from typing import Any

import jax

from baracuda_core import Preference, _native, catalog
from baracuda_core.api.front import Values
from baracuda_core.backends.ref import Ref
from baracuda_core.base.errors import BackendError
from baracuda_core.base.geometry import strides_in_order
from baracuda_core.base.spec import Spec, device_of
from baracuda_core.catalog.op import Op
from baracuda_core.catalog.signature import RUNTIME
from baracuda_core.planning import call_text
from baracuda_core.planning.blueprint import Blueprint, Seen
from baracuda_core.planning.flat import Hole, map_tree
from baracuda_core.planning.namespace import leaves
from baracuda_jax import failures
from baracuda_jax.arrays import narrowed

# On a GPU, XLA puts the first target's calls in its command buffers, and never the second's.
TARGET, UNCAPTURED = "baracuda", "baracuda_uncaptured"


def plan(description: Sequence[Any], device: str) -> Blueprint:
    name, values, operands, prefer, saved, x64 = description

    def see(hole: Hole) -> Seen:
        shape, dtype, weak, *order = operands[hole.index]
        ref = Ref(shape, dtype, strides_in_order(shape, order) if order else None, device)
        ref.weak = weak
        return Seen(ref)

    def adapt(spec: Spec) -> Spec:
        return narrowed(spec, x64)

    op = catalog.find(name)
    values = [device if parameter == "device" else v for parameter, v in zip(op.names, values)]
    return Blueprint(op, values, see, Preference(*prefer), None, saved, adapt)


def _runtime_numbers(op: Op, values: Values) -> list[Any]:
    runtime = [v for parameter, v in zip(op.parameters, values) if parameter.keying == RUNTIME]
    return [leaf for leaf in leaves(runtime) if not isinstance(leaf, Hole)]


def _resolve(text: str, ordinal: int) -> Any:
    """What native/xla.cpp keeps for a call's text."""
    if text == failures.TEXT:
        failures.raise_latest()
    found, device = call_text.parsed(text), device_of(ordinal)
    if type(found) is tuple:
        blueprint, values, waits = _plan_late(device, *found)
        scratch_bytes, on_failure = blueprint.builder.workspace_bytes, None
    else:
        blueprint, values, scratch_bytes = plan(found[:6], device), found[1], 0
        workspace_bytes, waits, *agreed = found[6:]
        on_failure = partial(failures.on_failure, device, *agreed) if agreed else None
        if blueprint.builder.workspace_bytes > workspace_bytes:
            raise BackendError(f"{found[0]}: it was traced for another device; trace it again")
    numbers, written = _runtime_numbers(blueprint.call.op, values), blueprint.builder.written
    return blueprint.program(), numbers, waits, written, scratch_bytes, on_failure


def _plan_late(device: str, text: list[Any], *shapes: list[int]) -> tuple[Blueprint, Values, bool]:
    """`shapes` are those of the operands' buffers, then the results'."""
    name, template, types, *settings, count, waits = text
    _, *carried = shapes[len(types) + count]
    sizes = [*map(sub, carried[::2], carried[1::2])]
    values = map_tree(lambda x: sizes[x.index] if type(x) is call_text.Size else x, template)
    operands = [(shape, *rest) for shape, rest in zip(shapes, types)]
    blueprint = plan([name, values, operands, *settings], device)
    planned = [[*x.shape] for x in leaves(blueprint.results)]
    if planned != (exported := [*shapes[len(types) :][:count]]):
        raise BackendError(
            f"{name}: it gives the shapes {planned}, but was exported with {exported}"
        )
    return blueprint, values, waits


_ON_CPU, _ON_CUDA, _CAPTURED = _native.xla_handlers(_resolve)
for _name in TARGET, failures.TARGET:
    jax.ffi.register_ffi_target(_name, _ON_CPU, platform="cpu")
for _name, _handler in (TARGET, _CAPTURED), (UNCAPTURED, _ON_CUDA), (failures.TARGET, _ON_CUDA):
    jax.ffi.register_ffi_target(_name, _handler, platform="CUDA")
