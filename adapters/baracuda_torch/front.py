"""The way of a call from PyTorch.

Plain tensors that need no gradient go straight to the native dispatcher. It declines anything else,
which then passes through autograd and, under tracing, modes and transforms, PyTorch's dispatcher.
"""

import warnings
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import torch
from torch.autograd import forward_ad

from baracuda_core import Generator, Preference, _native, catalog
from baracuda_core.api.front import Front, Maker, Values, needs_preparing
from baracuda_core.api.trace import Trace
from baracuda_core.api.traced import Traced
from baracuda_core.backends.ref import Ref
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError, UnsupportedError
from baracuda_core.base.spec import Spec, View
from baracuda_core.base.value import Ops
from baracuda_core.catalog import surface
from baracuda_core.catalog.op import Op
from baracuda_core.planning.flat import flatten_arguments
from baracuda_core.planning.inference import infer
from baracuda_core.planning.namespace import leaves
from baracuda_torch import autocast, autograd, default_dtype, library
from baracuda_torch.tensors import TORCH_DTYPES, needs_gradient, raise_if_out_of_memory, spec_of

_AMBIENT = {(d, t): Preference(None, d, t) for d in (False, True) for t in (False, True)}
# While any of these is true, a call must pass through PyTorch's dispatcher.
BUSY: list[Callable[[], Any]] = [
    torch._C._len_torch_dispatch_stack,
    torch._C._are_functorch_transforms_active,
    torch._C._is_tracing,
]


def _ambient_preference() -> Preference:
    """What torch.use_deterministic_algorithms and torch.backends.cuda.matmul say."""
    tf32 = torch._C._get_fp32_precision_getter("cuda", "matmul") == "tf32"
    return _AMBIENT[torch._C._get_deterministic_algorithms(), tf32]


def _preference_for(op: Op, tensors: Sequence[Any]) -> Preference:
    """With `warn_only`, an op that has no deterministic SKU for a GPU runs all the same."""
    prefer = _ambient_preference()
    if not (prefer.deterministic and torch.is_deterministic_algorithms_warn_only_enabled()):
        return prefer
    on_gpu = any(getattr(tensor, "is_cuda", False) for tensor in tensors)
    if not on_gpu or any(sku.entry.deterministic for sku in op.skus if sku.backend != "numpy"):
        return prefer
    warnings.warn(f"{op.name}: it has no deterministic SKU", stacklevel=2)
    return prefer._replace(deterministic=False)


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

    def maker(self, spec: Spec, inputs: Sequence[Ref]) -> Maker:
        # Inductor's allocators give ordinary tensors, and skip argument parsing and the dispatcher.
        allocators: Any = torch._C._dynamo.guards
        arguments = spec.shape, spec.strides, TORCH_DTYPES[spec.dtype]
        if spec.device == "cpu":
            return -1, allocators._empty_strided_cpu, arguments, ()
        if torch.cuda.device_count() == 1 and torch.cuda.is_initialized():
            return -1, allocators._empty_strided_cuda, arguments, ()
        return -1, torch.empty_strided, (*arguments, torch.device(spec.device)), ("dtype", "device")

    def view(self, base: Any, view: View) -> Any:
        offset = base.storage_offset() + view.offset // view.dtype.itemsize
        return base.as_strided(view.shape, view.strides, offset)

    def default_device(self) -> Any:
        return torch.get_default_device()

    def random_key(self, generator: Any, device: str, beside: Any) -> Any:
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
        general = f"return general({op.name!r}, ({values}), prefer and tuple(prefer), out)"
        if needs_preparing(op) or op.entry.view:
            return [general]
        # Asking PyTorch costs time, so it is left out where nothing depends on the answer.
        prefer = "prefer" if op.formula and len(op.skus) == 2 else "prefer or ambient()"
        plain = " and not autocasts()" * bool(op.entry.autocast)
        if default_dtype.applies_to(op):
            plain += f" and (default_dtype() is float32 or has_floats(({values})))"
        return [
            f"if not is_compiling() and forward_ad._current_level < 0{plain}:",
            f"    result = dispatch({values}{prefer}, out)",
            "    if result is not NotImplemented:",
            "        return result",
            general,
        ]

    def scope(self, op: Op) -> dict[str, Any]:
        return {
            "dispatch": self.dispatcher(op),
            "forward_ad": forward_ad,
            "general": general,
            "ambient": _ambient_preference,
            "autocasts": torch._C._is_any_autocast_enabled,
            "default_dtype": torch.get_default_dtype,
            "float32": torch.float32,
            "has_floats": default_dtype.has_floats,
            "is_compiling": torch.compiler.is_dynamo_compiling,
        }

    def item(self, tensor: Any) -> Any:
        if torch._C._functorch.is_batchedtensor(tensor):
            raise ArgumentValueError("its size depends on the data; under vmap, pass size=")
        return tensor.item()

    def call(self, op: Op, values: Values, prefer: Preference | None, out: Any) -> Any:
        _refuse_jit_trace(op)
        return super().call(op, self._in_modes(op, values, out), prefer, out)

    def settled(self, op: Op, values: Values, ops: Ops, autocasts: bool) -> Values:
        """Arguments whose tensors are Values of `ops`, as PyTorch's modes would have them."""
        if torch.get_default_dtype() is not torch.float32:
            values = default_dtype.followed(op, values, ops)
        if autocasts and op.entry.autocast and torch._C._is_any_autocast_enabled():
            return autocast.cast_arguments(op, values)
        return values

    def _in_modes(self, op: Op, values: Values, out: Any) -> Values:
        autocasts = op.entry.autocast and torch._C._is_any_autocast_enabled()
        if not autocasts and torch.get_default_dtype() is torch.float32:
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
        self, op: Op, values: Values, prefer: Preference | None, saved: bool, out: Any = None
    ) -> list[Any]:
        _refuse_jit_trace(op)
        if op.entry.view and out is None and (view := self._as_view(op, values)) is not None:
            return [view]
        flat = flatten_arguments(op, values)
        recorded = torch.is_grad_enabled() and any(map(needs_gradient, leaves([flat.tensors, out])))
        recorded |= forward_ad._current_level >= 0 and torch._C._is_fwd_grad_enabled()
        if (recorded or _is_transformed()) and (flat.tensors or out is not None):
            if out is None:
                return autograd.apply(self, op, flat, prefer, saved or recorded)
            # The gradient may need the values that `out` is about to replace.
            kept = [t.clone() if any(t is o for o in leaves(out)) else t for t in flat.tensors]
            return _copied_to(op, out, self.results(op, flat.filled(kept), prefer, saved))
        prefer = prefer or _preference_for(op, flat.tensors)
        is_meta = any(getattr(tensor, "is_meta", False) for tensor in flat.tensors)
        results = NotImplemented if is_meta else super().results(op, values, prefer, saved, out)
        if results is NotImplemented:
            results = library.call(self, op, values, prefer, saved)
            return results if out is None else _copied_to(op, out, results)
        return results

    def _as_view(self, op: Op, values: Values) -> Any:
        call = infer(op, values, spec_of)
        view, base = call.results[0], values[0]
        if not call.gives_views:
            return None
        if isinstance(view, View) and view.is_all_of(call.tensors[0][1]):
            return base
        # PyTorch's own view op, so that autograd and the compiler know the two share memory.
        function = reduce(getattr, str(op.entry.reference).split(".")[1:], torch)
        given = [p for p in op.parameters[1:] if call.arguments[p.name] is not None]
        args = [call.arguments[p.name] for p in given if not p.keyword_only]
        kwargs = {p.name: call.arguments[p.name] for p in given if p.keyword_only}
        made = function(base, *args, **kwargs)  # type: ignore[operator]
        return list(made) if type(made) is tuple else made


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
