"""An op as an XLA custom call.

The call is planned when it is lowered, for dense, aligned buffers. Its one attribute is text that
names the op, its parameters and its operands' types, from which any process can plan it again. Its
results are the op's, then the workspace, then a guarded call's status, then what it mutates,
aliased to those operands.
"""

from collections.abc import Sequence
from typing import Any

import jax

from baracuda_core import Preference
from baracuda_core.api import tuning
from baracuda_core.backends.steps import Callback, Calls, Step
from baracuda_core.base.spec import Spec
from baracuda_core.planning import call_text
from baracuda_jax import failures
from baracuda_jax.arrays import has_x64, narrowed
from baracuda_jax.call import Call, Layout
from baracuda_jax.handler import TARGET, UNCAPTURED, plan

_CAPTURED_LIBRARIES = {"driver", "cublasLt", "cudnn"}  # they neither wait nor allocate


def target(steps: Sequence[Step], waits: bool) -> str:
    """On a GPU. A replay runs no Python and cannot wait, and XLA refuses an empty capture."""
    calls = [call for step in steps if isinstance(step, Calls) for call in step.calls]
    calls_back = any(isinstance(step, Callback) for step in steps)
    plain = all(call.library in _CAPTURED_LIBRARIES for call in calls)
    return TARGET if steps and plain and not (waits or calls_back) else UNCAPTURED


def _waits(call: Call, layout: Layout, specs: Sequence[Spec]) -> bool:
    """A fault shows as NaN in float results. With none, or outside jit, a call waits for it."""
    owned = zip(layout.results.owners, layout.results.tensors)
    visible = [x for owner, x in owned if owner in call.op.entry.outputs]
    visible += [specs[i] for i in layout.written]
    return call.eager or not any(spec.dtype.inexact for spec in visible)


def _emitted(
    name: str, text: str, arrays: Sequence[Any], layout: Layout, extras: Sequence[Any]
) -> tuple[list[Any], list[Any]]:
    """The flat results with the new values of what is mutated, and then the extras."""
    specs = [narrowed(spec, has_x64()) for spec in layout.results.tensors]
    results = [jax.ShapeDtypeStruct(spec.shape, spec.dtype.numpy) for spec in specs]
    mutated = [jax.ShapeDtypeStruct(arrays[i].shape, arrays[i].dtype) for i in layout.written]
    first_alias = len(results) + len(extras)
    made = jax.ffi.ffi_call(
        name,
        [*results, *extras, *mutated],
        input_output_aliases={slot: first_alias + i for i, slot in enumerate(layout.written)},
    )(*arrays, call=text)
    return [*made[: len(results)], *made[first_alias:]], [*made[len(results) : first_alias]]


def run(
    call: Call,
    device: str,
    arrays: Sequence[Any],
    specs: Sequence[Spec],
    peers: tuple[str, ...] | None,
) -> list[Any]:
    """The flat results, then the new values of what is mutated.

    `peers` is None unless other devices run the call on other data. Then it has the mesh axes, if
    any, along which all devices are sure to reach it.
    """
    orders = call.orders or [None] * len(specs)
    operands = [(s.shape, s.dtype, s.weak, *(order or ())) for s, order in zip(specs, orders)]
    template, x64, layout = call_text.parsed(call.text), has_x64(), call.layout(specs)

    def described(prefer: Any) -> list[Any]:
        return [call.op.name, template, operands, tuple(prefer), call.saved, x64]

    blueprint = tuning.tuned(lambda p: plan(described(p), device), call.prefer or Preference())
    program = blueprint.program()  # compiled now, so that an error surfaces here and not in XLA
    built, waits, on_host = blueprint.builder, _waits(call, layout, specs), device == "cpu"
    may_fault = built.has_faults if on_host else waits and program.can_fault
    skus = (sku for sku, _ in blueprint.assembly.chosen)  # a NumPy function names no faults
    may_fail = may_fault or any(sku.entry.function or sku.op.entry.synchronizes for sku in skus)
    guarded, agreed = peers is not None and (on_host or may_fail), bool(peers and may_fail)
    extras = [jax.ShapeDtypeStruct((built.workspace_bytes,), "uint8")] * bool(built.workspace_bytes)
    extras += [jax.ShapeDtypeStruct((), "int32")] * guarded
    # The preference is the builder's, which holds the tuned choice.
    text = [*described(built.prefer), built.workspace_bytes, waits, *[agreed] * guarded]
    name = TARGET if on_host else target(built.steps, may_fault or guarded)
    stored = [array.transpose(order) if order else array for array, order in zip(arrays, orders)]
    made, extras = _emitted(name, call_text.write(text), stored, layout, extras)
    return failures.raised_on_all(peers, extras[-1], made) if peers and agreed else made


def run_late(call: Call, platform: str, arrays: Sequence[Any], specs: Sequence[Spec]) -> list[Any]:
    """As `run`, for symbolic shapes or an absent GPU. The handler plans it from its buffers.

    An empty result stands for the workspace. Its shape carries each symbolic size of the
    parameters, as the difference of two lengths.
    """
    layout, types = call.layout(specs), [(s.dtype, s.weak) for s in specs]
    settings = tuple(call.prefer or Preference()), call.saved, has_x64()
    text = [call.op.name, call_text.parsed(call.text), types, *settings]
    text += len(layout.results.tensors), _waits(call, layout, specs)
    lengths = (jax.core.max_dim(n, 0) for size in call.sizes for n in (size, -size))
    carrier = jax.ShapeDtypeStruct((0, *lengths), "uint8")
    name = TARGET if platform == "cpu" else UNCAPTURED
    return _emitted(name, f"?{call_text.write(text)}", arrays, layout, [carrier])[0]
