"""Planning ahead of a call: `plan`, `can_implement` and `vjp`."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

from baracuda_core import _native, catalog
from baracuda_core.api import streams, tuning
from baracuda_core.api.core_front import CORE
from baracuda_core.api.dispatching import seen_in
from baracuda_core.api.front import Front
from baracuda_core.api.fuse import Fused, as_fused
from baracuda_core.api.vjp import vjp as op_vjp
from baracuda_core.backends.protocol import Backend
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import int32
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError, BaracudaError
from baracuda_core.base.preference import Preference
from baracuda_core.base.spec import Spec
from baracuda_core.catalog.op import Op
from baracuda_core.catalog.signature import RUNTIME
from baracuda_core.planning.blueprint import Blueprint, Seen
from baracuda_core.planning.flat import flatten_arguments
from baracuda_core.planning.selection import precision


class SkuName(NamedTuple):
    op: str
    dtype: str
    arch: str
    backend: str

    def __str__(self) -> str:
        return "/".join(self)


def _arguments(op: Op, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    try:
        return list(op.arguments(*args, **kwargs))
    except TypeError as error:
        raise ArgumentTypeError(str(error)) from None


def draft(
    op: Op, values: Sequence[Any], prefer: Preference | None, backend: Backend | None = None
) -> Blueprint:
    """Plans a call on tensors or Specs. Nothing runs: no key is drawn, no size is counted."""
    named = dict(zip(op.names, values))
    generators = [parameter.name for parameter in op.of_type("Generator")]
    flat = flatten_arguments(op, [None if n in generators else v for n, v in named.items()])
    if "device" in named and named["device"] is None and not flat.tensors:
        named["device"] = CORE.default_device()
    if (size := op.entry.dynamic_size) and size.is_open(named[size.parameter]):
        raise ArgumentValueError(f"{op.name}: its size depends on the data; pass {size.parameter}=")

    def see(tensor: Any) -> Seen:
        try:
            return Seen(Ref.copied(CORE.spec(tensor)))
        except BaracudaError as error:
            owner = next(o for o, t in zip(flat.owners, flat.tensors) if t is tensor)
            raise type(error)(f"{op.name}: '{owner}' {error}") from None

    for name in generators:
        device = named.get("device") or see(flat.tensors[0]).ref.device
        named[name] = Spec((4,), int32, None, device) if op.is_stateful(named) else None
    return Blueprint(op, [*named.values()], see, prefer, backend=backend)


class Plan:
    """An op, compiled for tensors of one shape, dtype, layout and device."""

    def __init__(self, op: Op, values: list[Any], prefer: Preference | None) -> None:
        blueprint = tuning.tuned(partial(draft, op, values), prefer)
        blueprint.program()
        chosen, call = blueprint.assembly.chosen, blueprint.call
        sku, dtype = chosen[0]
        on_cpu = blueprint.builder.on_host or sku.backend == "numpy"
        self.sku = SkuName(op.name, dtype.name, "cpu" if on_cpu else sku.entry.arch, sku.backend)
        self.precision = precision(chosen)
        self.workspace_bytes = blueprint.builder.workspace_bytes

        self._op, self._prefer = op, prefer
        planned_for = [(name, Spec.copied(ref)) for name, ref in call.tensors]
        self._runtime = {p.name: i for i, p in enumerate(op.parameters) if p.keying == RUNTIME}
        self._generators = {p.name: values[op.names.index(p.name)] for p in op.of_type("Generator")}
        plain = [None if n in self._generators else v for n, v in zip(op.names, values)]
        self._flat = flatten_arguments(op, plain).emptied()
        # Not a method: the collector cannot see a cycle that passes through the dispatcher.
        self._dispatch = CORE.new_dispatcher(op, partial(_resolve_if_planned, op, planned_for))

    def __repr__(self) -> str:
        return f"Plan({self.sku}, workspace_bytes={self.workspace_bytes})"

    def run(self, *tensors: Any, out: Any = None, stream: Any = None, **runtime: Any) -> Any:
        """Takes the tensor arguments in order, lists flattened, and runtime parameters by name."""
        op = self._op
        if len(tensors) != len(self._flat.owners):
            expected = ", ".join(self._flat.owners)
            raise ArgumentTypeError(f"{op.name}: run takes the tensors ({expected})")
        values = self._flat.filled(tensors)
        for name, value in {**self._generators, **runtime}.items():
            if name not in self._runtime or name in self._flat.owners:
                raise ArgumentTypeError(f"{op.name}: '{name}' is fixed by the plan; plan again")
            values[self._runtime[name]] = value
        if out is None and "inplace" in op.names and values[op.names.index("inplace")]:
            out = tensors[0]
        with nullcontext() if stream is None else streams.stream(stream):
            return self._dispatch(*CORE.prepared(op, values, self._prefer), self._prefer, out)


def _resolve_if_planned(
    op: Op,
    planned_for: Sequence[tuple[str, Spec]],
    arguments: Sequence[Any],
    described: Sequence[Any],
) -> _native.Plan:
    owners = flatten_arguments(op, arguments).owners
    planned = {name for name, _ in planned_for}
    given = [Spec.described(d[0]) for owner, d in zip(owners, described) if owner in planned]
    if len(given) != len(planned_for):
        raise ArgumentTypeError(f"{op.name}: run takes tensors only")
    for (name, expected), spec in zip(planned_for, given):
        same = (spec.shape, spec.dtype, spec.device) == (
            expected.shape,
            expected.dtype,
            expected.device,
        )
        if not same or not spec.has_strides(expected.strides):
            raise ArgumentValueError(f"{op.name}: '{name}' is {spec}, not {expected}; plan again")
    return CORE.planned(op, arguments[:-2], seen_in(described), *arguments[-2:])


def plan(op: str, /, *args: Any, prefer: Preference | None = None, **kwargs: Any) -> Plan:
    """Selects a SKU and compiles it. Tensors may be given as bc.Specs."""
    found = catalog.public(op)
    return Plan(found, _arguments(found, args, kwargs), prefer)


class Verdict(NamedTuple):
    reason: str | None

    def __bool__(self) -> bool:
        return self.reason is None


def can_implement(
    op: str, /, *args: Any, prefer: Preference | None = None, **kwargs: Any
) -> Verdict:
    """Truthy if the call would be served; else falsy, with a `reason`. Nothing is launched."""
    try:
        found = catalog.public(op)
        values = _arguments(found, args, kwargs)
        size = found.entry.dynamic_size
        if size and size.is_open(values[found.names.index(size.parameter)]):
            values[found.names.index(size.parameter)] = 1
        draft(found, values, prefer)
    except BaracudaError as error:
        return Verdict(str(error))
    return Verdict(None)


def vjp_of(front: Front) -> Callable[..., tuple[Any, Callable[..., tuple[Any, ...]]]]:
    def vjp(
        op: str | Callable[..., Any],
        /,
        *args: Any,
        wrt: str | Sequence[str] | None = None,
        prefer: Preference | None = None,
        **kwargs: Any,
    ) -> tuple[Any, Callable[..., tuple[Any, ...]]]:
        """The result of an op or a fused function, and a function from its cotangents to the
        gradients of the parameters `wrt`: by default, of all that it is differentiable in."""
        names = (wrt,) if isinstance(wrt, str) else None if wrt is None else (*map(str, wrt),)
        if fused := as_fused(op, prefer):
            return fused.vjp(front, args, kwargs, names)
        if not isinstance(op, str):
            raise ArgumentTypeError(f"vjp takes an op's name or a fused function, not {op!r}")
        found = catalog.public(op)
        if names is None and not found.differentiable:
            raise ArgumentValueError(f"{found.name}: it has no gradient")
        if found.entry.functions:
            traced: Fused = front.fused_type(front.function(found), prefer)
            return traced.vjp(front, args, kwargs, names)
        made: tuple[Any, Any] = op_vjp(front, found, _arguments(found, args, kwargs), prefer, names)
        return made

    return vjp


vjp = vjp_of(CORE)
