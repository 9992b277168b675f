"""An op as an XLA custom call.

The call is planned when it is lowered, for dense, aligned buffers. Its one attribute is text that
names the op, its parameters and its operands' types, from which any process can plan it again. Its
results are the op's, then the workspace, then what it mutates, aliased to those operands.
"""

from collections.abc import Sequence
from typing import Any

import jax

from baracuda_core import Preference, _native, catalog
from baracuda_core.api import tuning
from baracuda_core.api.front import Values
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Callback, Calls, Step
from baracuda_core.base.errors import BackendError
from baracuda_core.base.spec import Spec, device_of
from baracuda_core.catalog.op import Op
from baracuda_core.catalog.signature import RUNTIME
from baracuda_core.planning import call_text
from baracuda_core.planning.blueprint import Blueprint, Seen
from baracuda_core.planning.flat import Hole
from baracuda_core.planning.namespace import leaves
from baracuda_jax.arrays import has_x64, narrowed
from baracuda_jax.call import Call

# On a GPU, XLA puts the first target's calls in its command buffers, and never the second's.
_TARGET, _UNCAPTURED = "baracuda", "baracuda_uncaptured"
_CAPTURED_LIBRARIES = {"driver", "cublasLt", "cudnn"}  # they neither wait nor allocate


def _plan(description: Sequence[Any], device: str) -> Blueprint:
    name, values, operands, prefer, saved, x64 = description

    def see(hole: Hole) -> Seen:
        shape, dtype, weak = operands[hole.index]
        ref = Ref(shape, dtype, None, device)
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


def _resolve(text: str, ordinal: int) -> tuple[_native.Program, list[Any], bool, list[int]]:
    *description, workspace_bytes, waits = call_text.parsed(text)
    blueprint = _plan(description, device_of(ordinal))
    if blueprint.builder.workspace_bytes > workspace_bytes:
        raise BackendError(f"{description[0]}: it was traced for another device; trace it again")
    numbers = _runtime_numbers(blueprint.call.op, description[1])
    return blueprint.program(), numbers, waits, blueprint.builder.written


_ON_CPU, _ON_CUDA, _CAPTURED = _native.xla_handlers(_resolve)
jax.ffi.register_ffi_target(_TARGET, _ON_CPU, platform="cpu")
jax.ffi.register_ffi_target(_TARGET, _CAPTURED, platform="CUDA")
jax.ffi.register_ffi_target(_UNCAPTURED, _ON_CUDA, platform="CUDA")


def target(steps: Sequence[Step], waits: bool) -> str:
    """On a GPU. A replay runs no Python and cannot wait, and XLA refuses an empty capture."""
    calls = [call for step in steps if isinstance(step, Calls) for call in step.calls]
    calls_back = any(isinstance(step, Callback) for step in steps)
    plain = all(call.library in _CAPTURED_LIBRARIES for call in calls)
    return _TARGET if steps and plain and not (waits or calls_back) else _UNCAPTURED


def run(call: Call, device: str, arrays: Sequence[Any], specs: Sequence[Spec]) -> list[Any]:
    """The flat results, then the new values of what is mutated."""
    operands = [(s.shape, s.dtype, s.weak) for s in specs]
    template, x64 = call_text.parsed(call.text), has_x64()

    def described(prefer: Any) -> list[Any]:
        return [call.op.name, template, operands, tuple(prefer), call.saved, x64]

    blueprint = tuning.tuned(lambda p: _plan(described(p), device), call.prefer or Preference())
    program = blueprint.program()  # compiled now, so that an error surfaces here and not in XLA
    workspace_bytes = blueprint.builder.workspace_bytes
    results = [jax.ShapeDtypeStruct(s.shape, s.dtype.numpy) for s in leaves(blueprint.results)]
    scratch = [jax.ShapeDtypeStruct((workspace_bytes,), "uint8")] if workspace_bytes else []
    written = blueprint.builder.written
    mutated = [jax.ShapeDtypeStruct(arrays[i].shape, arrays[i].dtype) for i in written]
    first_alias = len(results) + len(scratch)
    # A fault shows as NaN in float results. With none, or outside jit, the call waits to raise it.
    visible = [
        *leaves(blueprint.results[: len(call.op.entry.outputs)]),
        *(specs[i] for i in written),
    ]
    waits = call.eager or not any(spec.dtype.inexact for spec in visible)
    # The preference is the builder's, which holds the tuned choice.
    text = call_text.write([*described(blueprint.builder.prefer), workspace_bytes, waits])
    made = jax.ffi.ffi_call(
        _TARGET
        if device == "cpu"
        else target(blueprint.builder.steps, waits and program.can_fault),
        [*results, *scratch, *mutated],
        input_output_aliases={slot: first_alias + i for i, slot in enumerate(written)},
    )(*arrays, call=text)
    return [*made[: len(results)], *made[first_alias:]]
