"""The way of a call from PyTorch.

Plain tensors go straight to the native dispatcher, whose plans `eager` makes. What that declines
takes the general path: through `autograd` and, under tracing, modes and transforms, `library`.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch
from torch.autograd import forward_ad

from baracuda_core import Generator, Preference, _native, catalog
from baracuda_core.api.dispatching import Maker
from baracuda_core.api.front import Front, Values
from baracuda_core.api.trace import Trace
from baracuda_core.api.traced import Traced
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError, UnsupportedError
from baracuda_core.base.spec import Spec, View
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog import surface
from baracuda_core.catalog.op import Op, Saved
from baracuda_core.planning.blueprint import Seen
from baracuda_core.planning.flat import flatten_arguments
from baracuda_core.planning.inference import infer
from baracuda_core.planning.namespace import leaves
from baracuda_torch import autocast, autograd, default_dtype, eager, library, modes
from baracuda_torch.tensors import (
    TORCH_DTYPES,
    is_distributed,
    needs_gradient,
    raise_if_out_of_memory,
    spec_of,
)

# While any of these is true, a call must pass through PyTorch's dispatcher.
BUSY: list[Callable[[], Any]] = [
    torch._C._len_torch_dispatch_stack,
    torch._C._are_functorch_transforms_active,
    torch._C._is_tracing,
]


def _is_transformed() -> bool:
    """Autograd functions have no rule for torch.func.functionalize."""
    top = torch._C._functorch.peek_interpreter_stack()
    return top is not None and top.key() != torch._C._functorch.TransformType.Functionalize


def _refuse_jit_trace(op: Op) -> None:
    """That tracer would fix each size that inference reads, with no guard on it."""
    if torch._C._is_tracing():
        raise UnsupportedError(
            f"{op.name}: torch.jit.trace and the tracing ONNX exporter cannot record it; "
            "use torch.export or torch.compile"
        )


def _dtensors() -> Any:
    return import_module("baracuda_torch.dtensors")


class TorchFront(Front):
    surface = surface.TORCH
    framework = _native.Framework(
        types=[torch.Tensor, torch.nn.Parameter],
        busy=BUSY,
        records_gradients=torch.is_grad_enabled,
        address=torch.Tensor.data_ptr,
        refused=raise_if_out_of_memory,
    )

    def spec(self, tensor: Any) -> Spec:
        return spec_of(tensor)

    def maker(self, spec: Spec) -> Maker:
        # Inductor's allocators give ordinary tensors, and skip argument parsing and the dispatcher.
        allocators: Any = torch._C._dynamo.guards
        arguments = spec.shape, spec.strides, TORCH_DTYPES[spec.dtype]
        if spec.device == "cpu":
            return allocators._empty_strided_cpu, arguments, ()
        if torch.cuda.device_count() == 1 and torch.cuda.is_initialized():
            return allocators._empty_strided_cuda, arguments, ()
        return torch.empty_strided, (*arguments, torch.device(spec.device)), ("dtype", "device")

    def view(self, base: Any, view: View) -> Any:
        offset = base.storage_offset() + view.offset // view.dtype.itemsize
        return base.as_strided(view.shape, view.strides, offset)

    def default_device(self) -> Any:
        return torch.get_default_device()

    def random_key(self, generator: Any, device: str, beside: Any) -> Any:
        if type(beside) is not torch.Tensor and is_distributed(beside):
            return _dtensors().agreed(self.random_key(generator, device, None), beside)
        if isinstance(generator, Generator):
            return torch.utils.dlpack.from_dlpack(
                generator.next_key(device, torch.empty(0, device=device))
            )
        if isinstance(generator, torch.Tensor):
            return generator
        if not isinstance(generator, torch.Generator | None):
            raise ArgumentTypeError(f"'generator' must be a torch.Generator, not {generator!r}")
        given: dict[str, Any] = {} if generator is None else {"generator": generator}
        return torch.randint(-(2**31), 2**31, (4,), dtype=torch.int32, device=device, **given)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def across_ranks(self, op: Op, values: Values, prefer: Preference | None, out: Any) -> Any:
        return super().across_ranks(op, self._in_modes(op, values, out), prefer, out)

    def collectives(self, group: Any, ops: Any) -> Any:
        from baracuda_torch.collectives import ProcessGroup

        return ProcessGroup(group, ops)

    def body(self, op: Op, values: str) -> list[str]:
        # The dispatcher's `prefer` holds the settings too. Asking for them costs time, so that is
        # left out where nothing depends on the answer.
        settings = "is_deterministic(), fp32_precision('cuda', 'matmul') == 'tf32'"
        settings = "False, False" if op.formula and len(op.skus) == 2 else settings
        settings += ", autocasts() and autocast_settings()" * bool(op.entry.autocast)
        plain = "not is_compiling() and forward_ad._current_level < 0"
        if default_dtype.applies_to(op):
            decided = "" if op.of_type("device") else f" or has_floats(({values}))"
            plain += f" and (default_dtype() is float32{decided})"
        return [
            f"if {plain}:",
            f"    result = dispatch({values}(prefer, {settings}), out)",
            "    if result is not NotImplemented:",
            "        return result",
            f"return general({op.name!r}, ({values}), prefer and tuple(prefer), out)",
        ]

    def scope(self, op: Op) -> dict[str, Any]:
        return {
            "dispatch": self.dispatcher(op),
            "forward_ad": forward_ad,
            "general": general,
            "is_deterministic": modes.is_deterministic,
            "fp32_precision": modes.fp32_precision,
            "autocasts": torch._C._is_any_autocast_enabled,
            "autocast_settings": autocast.settings,
            "default_dtype": torch.get_default_dtype,
            "float32": torch.float32,
            "has_floats": default_dtype.has_floats,
            "is_compiling": torch.compiler.is_dynamo_compiling,
        }

    def direct(self, op: Op, values: Values, prefer: Preference | None, out: Any) -> Any:
        result = NotImplemented
        if forward_ad._current_level < 0 and torch.get_default_dtype() is torch.float32:
            settings = *modes.settings(prefer), autocast.is_on(op) and autocast.settings()
            result = self.dispatcher(op)(*values, settings, out)
        return self.call(op, values, prefer, out) if result is NotImplemented else result

    def preference(self, given: Any) -> Preference:
        return modes.preference(*given[:3])

    def own_preference(self, given: Any) -> Any:
        return given[0]

    def eager_plan(
        self, op: Op, values: Values, seen: list[Seen], given: Any, out: Any
    ) -> _native.Plan | None:
        return eager.plan(self, op, values, seen, given, out)

    def item(self, tensor: Any, name: str) -> Any:
        if torch._C._functorch.is_batchedtensor(tensor):
            raise ArgumentValueError(f"it reads data back; under vmap, pass {name}= as an int")
        return tensor.item()

    def part(self, vector: Value, start: int, length: int) -> Value:
        return self.namespace(None).wrap(vector.data[start : start + length])

    def call(self, op: Op, values: Values, prefer: Preference | None, out: Any) -> Any:
        _refuse_jit_trace(op)
        return super().call(op, self._in_modes(op, values, out), prefer, out)

    def settled(self, op: Op, values: Values, ops: Ops, autocasts: bool) -> Values:
        """Arguments whose tensors are Values of `ops`, as PyTorch's modes would have them."""
        if torch.get_default_dtype() is not torch.float32:
            values = default_dtype.followed(op, values, ops)
        if autocasts and autocast.is_on(op):
            return autocast.cast_arguments(op, values)
        return values

    def _in_modes(self, op: Op, values: Values, out: Any) -> Values:
        if not autocast.is_on(op) and torch.get_default_dtype() is torch.float32:
            return values
        ops, generators = self.namespace(None), {p.name for p in op.of_type("Generator")}
        drawn = {name: x for name, x in zip(op.names, values) if name in generators}
        flat = flatten_arguments(op, [None if n in drawn else x for n, x in zip(op.names, values)])
        if not all(isinstance(x, torch.Tensor) for x in flat.tensors):
            return values
        made = self.settled(op, flat.filled([*map(ops.wrap, flat.tensors)]), ops, out is None)
        flat = flatten_arguments(op, made)
        made = flat.filled([value.data for value in flat.tensors])
        return [drawn.get(name, x) for name, x in zip(op.names, made)]

    def results(
        self, op: Op, values: Values, prefer: Preference | None, saved: Saved, out: Any = None
    ) -> list[Any]:
        _refuse_jit_trace(op)
        if op.entry.view and out is None and (view := eager.viewing(infer(op, values, spec_of))):
            made = view(values[0])
            return [list(made) if type(made) is tuple else made]
        flat = flatten_arguments(op, values)
        if any(map(is_distributed, flat.tensors)):
            made = _dtensors().results(self, op, values, prefer)
            return made if out is None else _copied_to(op, out, made)
        moving = [torch.is_grad_enabled() and needs_gradient(x) for x in flat.tensors]
        recorded = any(moving) or (
            torch.is_grad_enabled() and any(map(needs_gradient, leaves(out)))
        )
        if forward_ad._current_level >= 0 and torch._C._is_fwd_grad_enabled():
            recorded, moving = True, [True] * len(moving)
        if (recorded or _is_transformed()) and (flat.tensors or out is not None):
            if out is None:
                saved = saved or (recorded and op.saved_for(flat.owners, moving))
                return autograd.apply(self, op, flat, prefer, saved)
            # The gradient may need the values that `out` is about to replace.
            kept = [t.clone() if any(t is o for o in leaves(out)) else t for t in flat.tensors]
            return _copied_to(op, out, self.results(op, flat.filled(kept), prefer, saved))
        prefer = prefer or modes.preference_for(op, flat.tensors)
        is_meta = any(getattr(tensor, "is_meta", False) for tensor in flat.tensors)
        results = NotImplemented if is_meta else super().results(op, values, prefer, saved, out)
        if results is NotImplemented:
            results = library.call(self, op, values, prefer, saved)
            return results if out is None else _copied_to(op, out, results)
        return results


def _copied_to(op: Op, out: Any, results: list[Any]) -> list[Any]:
    made, targets = list(leaves(results[: len(op.entry.outputs)])), list(leaves(out))
    if [t.shape for t in targets] != [t.shape for t in made]:
        raise ArgumentValueError(
            f"{op.name}: 'out' must have shape {[tuple(t.shape) for t in made]}"
        )
    if not all(torch.can_cast(a.dtype, b.dtype) for a, b in zip(made, targets)):
        raise ArgumentTypeError(f"{op.name}: 'out' cannot hold {[t.dtype for t in made]}")
    copies = {id(source): target.copy_(source) for source, target in zip(made, targets)}
    return [
        [copies[id(t)] for t in r] if type(r) is list else copies.get(id(r), r) for r in results
    ]


TORCH = TorchFront()
library.define_on_demand(TORCH)


# Dynamo leaves this to AOTAutograd, which runs it on fake tensors as ordinary Python.
@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def general(name: str, values: Values, prefer: Any, out: Any, trace: Any = None) -> Any:
    try:
        preference = prefer and Preference(*prefer)
    except TypeError:
        raise ArgumentTypeError(f"{name}: 'prefer' must be a bc.Preference") from None
    op = catalog.find(name)
    if not isinstance(trace, Trace):
        trace = next((x.trace for x in leaves(values) if isinstance(x, Traced)), None)
    return (trace or TORCH).call(op, with_known_axes(op, values), preference, out)


def with_known_axes(op: Op, values: Values) -> Values:
    """Tracing makes any int symbolic. In PyTorch 2.11, is_compiling() is false meanwhile."""
    return [_known(v) if p.numbers_axes else v for p, v in zip(op.parameters, values)]


def _known(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_known, value))
    return int(value) if isinstance(value, torch.SymInt) else value
