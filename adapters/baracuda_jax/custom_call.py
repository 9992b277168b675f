"""An op as an XLA custom call.

The call is planned when it is traced, for dense, aligned buffers. Its one attribute is text that
names the op, its parameters and its operands' types, from which any process can plan it again. Its
results are the op's, then the workspace, then what it mutates, aliased to those operands.
"""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import jax

from baracuda_core import Preference, _native, catalog, dtypes, tuning
from baracuda_core.backends.ref import Ref
from baracuda_core.catalog.op import Op
from baracuda_core.catalog.signature import RUNTIME
from baracuda_core.errors import BackendError
from baracuda_core.front import Values
from baracuda_core.planning import call_text
from baracuda_core.planning.blueprint import Blueprint, Seen
from baracuda_core.planning.flat import Hole, flatten
from baracuda_core.planning.namespace import leaves
from baracuda_core.spec import Spec, device_of

_TARGET = "baracuda"
_NARROWED = {
    dtypes.int64: dtypes.int32,
    dtypes.uint64: dtypes.uint32,
    dtypes.float64: dtypes.float32,
    dtypes.complex128: dtypes.complex64,
}


def spec_of(array: Any) -> Spec:
    aval = jax.typeof(array)
    spec = Spec(aval.shape, aval.dtype)
    spec.weak = aval.weak_type and not aval.shape
    return spec


def varying_axes(arrays: Sequence[Any]) -> frozenset[str]:
    """The mesh axes over which any of the arrays differs, inside shard_map."""
    return frozenset().union(*(jax.typeof(array).manual_axis_type.varying for array in arrays))


def varying_over(axes: frozenset[str], array: Any) -> Any:
    """The transpose of this cast is the psum that a replicated input's gradient needs."""
    missing = tuple(sorted(axes - varying_axes([array]), key=str)) if axes else ()
    return jax.lax.pcast(array, missing, to="varying") if missing else array


def _plan(description: Sequence[Any], device: str) -> Blueprint:
    name, values, operands, prefer, saved, x64 = description

    def see(hole: Hole) -> Seen:
        shape, dtype, weak = operands[hole.index]
        ref = Ref(shape, dtype, None, device)
        ref.weak = weak
        return Seen(ref)

    def adapt(spec: Spec) -> Spec:
        return Spec(spec.shape, spec.dtype if x64 else _NARROWED.get(spec.dtype, spec.dtype))

    op = catalog.find(name)
    values = [device if parameter == "device" else v for parameter, v in zip(op.names, values)]
    return Blueprint(op, values, see, Preference(*prefer), None, saved, adapt)


def _runtime_numbers(op: Op, values: Values) -> list[Any]:
    runtime = [v for parameter, v in zip(op.parameters, values) if parameter.keying == RUNTIME]
    return [leaf for leaf in leaves(runtime) if not isinstance(leaf, Hole)]


def _resolve(text: str, ordinal: int) -> tuple[_native.Program, list[Any]]:
    *description, workspace_bytes = call_text.parsed(text)
    blueprint = _plan(description, device_of(ordinal))
    if blueprint.builder.workspace_bytes > workspace_bytes:
        raise BackendError(f"{description[0]}: it was traced for another device; trace it again")
    return blueprint.program(), _runtime_numbers(blueprint.call.op, description[1])


for _platform, _handler in zip(("cpu", "CUDA"), _native.xla_handlers(_resolve)):
    jax.ffi.register_ffi_target(_TARGET, _handler, platform=_platform)


@cache
def _devices() -> tuple[str, ...]:
    """Where a traced call may end up running."""
    if jax.default_backend() != "gpu":
        return ("cpu",)
    return f"cuda:{jax.local_devices()[0].local_hardware_id}", "cpu"


def _trace(
    op: Op, template: Any, arrays: Sequence[Any], prefer: Preference, saved: bool
) -> list[Any]:
    operands = [(s.shape, s.dtype, s.weak) for s in map(spec_of, arrays)]
    description = [
        op.name,
        template,
        operands,
        tuple(prefer),
        saved,
        jax.dtypes.canonicalize_dtype("int64") == "int64",
    ]
    usual, *others = _devices()
    blueprint = tuning.tuned(
        lambda p: _plan([*description[:3], p, *description[4:]], usual), prefer
    )
    description[3] = tuple(blueprint.builder.prefer)  # with the tuned choice, which XLA then keeps
    blueprint.program()  # compiles now, so that an error surfaces here and not inside XLA
    workspace_bytes = blueprint.builder.workspace_bytes
    for device in (
        others if prefer.backend is None and not prefer.autotune and not prefer.choice else ()
    ):
        workspace_bytes = max(workspace_bytes, _plan(description, device).builder.workspace_bytes)

    axes = varying_axes(arrays)
    arrays = [varying_over(axes, array) for array in arrays]
    results = flatten(op.results, blueprint.results)
    scratch = [Spec((workspace_bytes,), dtypes.uint8)] if workspace_bytes else []
    mutated = [blueprint.inputs[slot] for slot in blueprint.written]
    first_alias = len(results.tensors) + len(scratch)
    made = jax.ffi.ffi_call(
        _TARGET,
        [
            jax.ShapeDtypeStruct(s.shape, s.dtype.numpy)
            for s in (*results.tensors, *scratch, *mutated)
        ],
        input_output_aliases={slot: first_alias + i for i, slot in enumerate(blueprint.written)},
        vmap_method="sequential",
    )(*arrays, call=call_text.write([*description, workspace_bytes]))
    made = [varying_over(axes, array) for array in made]

    updated = dict(zip(blueprint.written, made[first_alias:]))
    arguments = blueprint.call.arguments
    new_values = [
        [updated[ref.slot] for ref in value] if type(value) is list else updated[value.slot]
        for value in map(arguments.get, op.mutated(arguments))
        if value is not None
    ]
    return [*results.filled(made), new_values]


@lru_cache(maxsize=4096)
def _compiled(op: Op, text: str, prefer: Preference, saved: bool) -> Any:
    return jax.jit(lambda *arrays: _trace(op, call_text.parsed(text), arrays, prefer, saved))


def call(op: Op, values: Values, prefer: Preference, saved: bool) -> list[Any]:
    """One entry for each of `op.results`, then the list of the mutated arguments' new values."""
    template, arrays, _ = call_text.abstracted(op, values)
    if any(isinstance(array, jax.core.Tracer) for array in arrays):
        return _trace(op, template, arrays, prefer, saved)

    # In an eager call runtime numbers become operands, so that a new value compiles nothing.
    def as_operand(value: Any) -> Any:
        if type(value) is list:
            return [as_operand(item) for item in value]
        if not isinstance(value, int | float | complex):
            return value
        arrays.append(value)
        return Hole(len(arrays) - 1)

    template = [
        as_operand(v) if p.keying == RUNTIME else v for p, v in zip(op.parameters, template)
    ]
    order = [leaf.index for leaf in leaves(template) if isinstance(leaf, Hole)]
    for position, hole in enumerate(leaf for leaf in leaves(template) if isinstance(leaf, Hole)):
        hole.index = position
    compiled = _compiled(op, call_text.write(template), prefer, saved)
    results: list[Any] = compiled(*(arrays[i] for i in order))
    return results
