"""Running planners: the op's own, and those of the ops that it calls, into one list of steps."""

import logging
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Backend, NeedsDevice, Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import CURRENT_STREAM, Call, Calls, Launch
from baracuda_core.base.dtypes import DType, uint8
from baracuda_core.base.errors import BaracudaError
from baracuda_core.base.log import log
from baracuda_core.base.preference import Preference
from baracuda_core.base.spec import VECTOR_BYTES, Spec
from baracuda_core.catalog.op import Op, Saved, Sku
from baracuda_core.ir import nodes
from baracuda_core.ir.functions import cast, is_function
from baracuda_core.planning import notation
from baracuda_core.planning.fusing import Collector
from baracuda_core.planning.inference import Inferred, blame
from baracuda_core.planning.namespace import Namespace, leaves, map_leaves
from baracuda_core.planning.selection import refusal

# id(target) -> the arguments that are the very same elements; None if it overlaps any in part.
Aliases = Mapping[int, Collection[str] | None]


class NoSku(Refused):
    pass


class Assembly(Namespace):
    """The ops namespace of a plan that is being built."""

    def __init__(self, backend: Backend, device: str, prefer: Preference, name: str) -> None:
        self.builder = Builder(backend, device, prefer, name)
        self.builder.ops = self
        self.chosen: list[tuple[Sku, DType]] = []
        self.verdicts: list[tuple[Sku, str | None]] = []  # on the outermost op's SKUs
        self.unfinished = False
        self._collector: Collector | None = None  # while a fused composite makes its own calls

    def launches(self) -> list[str]:
        """Each step's short name: a kernel's template and label, or a library's function."""
        names = []
        for step in self.builder.steps:
            if isinstance(step, Launch):
                label = re.search(r"<(\w+)_op,", step.kernel.name)
                names.append(step.kernel.template + (f"<{label[1]}>" if label else ""))
            else:
                names.append(step.symbol if isinstance(step, Calls) else "a library call")
        return names

    def log(self, call: Inferred, first: int, saved: Saved, out: Sequence[str] = ()) -> None:
        """In full, so that `baracuda precompile --log` can plan the same call. Its SKU is number
        `first` of those chosen."""
        if not log.isEnabledFor(logging.DEBUG):
            return
        prefer = self.builder.prefer
        more = [f"out=[{', '.join(out)}]"] * bool(out) + [f"saved={saved}"] * bool(saved)
        more += [f"prefer={tuple(prefer)}"] * (prefer != Preference())
        text = notation.write_call(call.op.name, call.arguments, *more)
        log.debug("planned %s on %s by %s", text, call.device, self.chosen[first][0].name)

    def upload_host_tensors(self, call: Inferred) -> None:
        """The tensors on the CPU among the arguments of a call on a GPU. Each keeps its strides."""
        p = self.builder
        for _, ref in call.tensors:
            if ref.device == p.device:
                continue
            low, high = ref.byte_extent
            room = p.empty((high - low,), uint8)
            arguments = room, ref.view((), None, low), room.nbytes, CURRENT_STREAM
            if ref.size:
                p.call(Call("driver", "cuMemcpyAsync", arguments))
            if ref.size and ref.shape:  # pinned memory is read only when the stream gets there
                p.call(Call("driver", "cuStreamSynchronize", (CURRENT_STREAM,)))
            copy = room.view((), None, -low)
            ref.slot, ref.offset, ref.align = copy.slot, copy.offset, copy.align
            ref.device = p.device

    def apply(self, op: Op, values: Sequence[Any], saved: Saved, out: Any = None) -> list[Any]:
        call, p = Inferred(op, values), self.builder
        if call.gives_views and out is None:
            return [map_leaves(call.viewed, call.results[0])]
        collector, given = self._collector, leaves(out)
        if collector and op.fuses and op.backends == {"composite"} and out is None:
            made = op.composite({**call.scope(), "ops": self})
            return [*made] if len(op.results) > 1 else [made]
        fresh = len(collector.graph.buffers) if collector else 0
        targets = map_leaves(
            lambda spec: next(given, None) or p.empty(spec.shape, spec.dtype, spec.strides),
            op.asked(call.results, saved),
        )
        aliases = {id(ref): [n for n, t in call.tensors if t.coincides(ref)] for ref in leaves(out)}
        if collector:
            self._collector = None
            try:
                collector.add(call, targets, fresh)
            finally:
                self._collector = collector
        else:
            self._write_inner(call, targets, aliases)
        results: list[Any] = targets
        return results

    def _write_inner(
        self, call: Inferred, targets: list[Any], aliases: Aliases | None = None
    ) -> None:
        self.write(
            call, targets, aliases or {}, self.builder.prefer._replace(backend=None, choice=None)
        )

    def write(
        self, call: Inferred, targets: list[Any], aliases: Aliases, prefer: Preference
    ) -> None:
        """Adds steps that leave the call's results in `targets`, by the first SKU that can."""
        p, verdicts = self.builder, [] if self.chosen else self.verdicts
        for sku in call.op.skus:
            forced = prefer.backend == sku.backend or bool(prefer.choice or prefer.batch_invariant)
            reason = refusal(sku, call.dtype, p.backend, prefer)
            reason = reason or self._attempt(sku, call, targets, aliases, forced)
            verdicts.append((sku, reason))
            if reason is None:
                return
        reasons = "; ".join(f"{sku.backend}: {reason}" for sku, reason in verdicts)
        raise NoSku(f"no SKU of {call.op.name} serves {call.dtype} on {call.device} ({reasons})")

    def _attempt(
        self, sku: Sku, call: Inferred, targets: list[Any], aliases: Aliases, forced: bool
    ) -> str | None:
        p = self.builder
        steps, chosen, top, peak = (
            len(p.steps),
            len(self.chosen),
            p.workspace_top,
            p.workspace_bytes,
        )
        self.chosen.append((sku, call.dtype))
        outer = p.label, p.forced
        p.label, p.forced = _label(call, p.label), forced
        try:
            if call.op.entry.mutates or any(ref.size for ref in leaves(targets)):
                self._add_steps(sku, call, targets, aliases)
            cap = p.prefer.max_workspace_bytes
            if cap is not None and p.workspace_bytes > cap:
                raise Refused(f"it needs {p.workspace_bytes} bytes of workspace, over {cap}")
        except NeedsDevice:
            self.unfinished = True  # an absent GPU: the SKU qualifies, but its steps stay unknown
            p.steps.append(Calls([Call(sku.backend, f"{sku.backend}<{call.op.name}>", ())]))
        except Refused as refused:
            del p.steps[steps:], self.chosen[chosen:]
            p.workspace_bytes = peak
            return str(refused)
        except BaracudaError as error:
            raise blame(call.op, error) from None
        finally:
            p.workspace_top, (p.label, p.forced) = top, outer
        return None

    def _add_steps(self, sku: Sku, call: Inferred, targets: list[Any], aliases: Aliases) -> None:
        p, op = self.builder, call.op
        if call.gives_views:
            sources = [call.viewed(view) for view in leaves(call.results)]
            if any(same is None or same for same in aliases.values()):
                sources = [p.copy(p.empty_like(source), source) for source in sources]
            for pair in zip(leaves(targets), sources):
                p.copy(*pair)
            return

        detours: list[tuple[Ref, Ref]] = []

        def reachable(spec: Any, target: Any) -> Any:
            """The target, or workspace in its place if the SKU cannot write there."""
            if type(target) is list:
                return [reachable(*pair) for pair in zip(spec, target)]
            if target is None or _can_write(sku, spec, target, aliases.get(id(target), ())):
                return target
            detours.append((target, p.empty(spec.shape, spec.dtype, spec.strides)))
            return detours[-1][1]

        outputs = [reachable(*pair) for pair in zip(call.results, targets)]
        # An argument named `p` is reached through `arguments` here.
        scope = {**call.scope(), "p": p, "ops": self, "sku": sku}
        if sku.entry.function:
            self._add_function(sku, call, outputs)
        elif sku.backend == "composite" and op.fuses_within and not p.fusing:
            self._add_graph(sku, scope, outputs)
        elif sku.backend == "composite":
            for pair in _paired(outputs, sku.hook(scope)):
                p.copy(*pair)
        else:
            sku.hook({**scope, **dict(zip(op.results, outputs)), "p": p, "outputs": outputs})
        for target, temporary in detours:
            p.copy(target, temporary)

    def _add_graph(self, sku: Sku, scope: dict[str, Any], outputs: list[Any]) -> None:
        p = self.builder
        with p.collecting() as buffers:
            self._collector = collector = Collector(p, buffers, self._write_inner, self.chosen)
            try:
                for target, value in _paired(outputs, sku.hook(scope)):
                    if not collector.graph.bind(value, target):
                        p.copy(target, value)
            finally:
                self._collector = None
        collector.graph.run(collector.work, rounds_stored=scope["op"].name == "lowered")

    def _add_function(self, sku: Sku, call: Inferred, outputs: list[Any]) -> None:
        op, names = call.op, tuple(call.arguments)

        def widened(value: Any, given: Any) -> Any:
            if type(given) is list:
                return [widened(*pair) for pair in zip(value, given)]
            return cast(value, given.dtype.wide) if isinstance(given, Spec) else value

        def run(arrays: list[Any], *values: Any) -> None:
            arguments = {
                name: widened(value, call.arguments[name])
                if sku.entry.widen and name not in op.entry.mutates
                else value
                for name, value in zip(names, values)
            }
            made = sku.hook({**arguments, "op": op, "arguments": arguments, "specs": call.results})
            for refs, targets, results in zip(
                outputs, arrays, made if len(outputs) > 1 else [made]
            ):
                for ref, target, result in zip(leaves(refs), leaves(targets), leaves(results)):
                    np.copyto(target, cast(result, ref.dtype).reshape(ref.shape))

        self.builder.host(run, outputs, *call.arguments.values())


def _paired(outputs: list[Any], made: Any) -> list[tuple[Ref, Ref]]:
    """Each target, and what a composite made for it."""
    groups = zip(outputs, made if len(outputs) > 1 else [made])
    return [pair for target, value in groups for pair in zip(leaves(target), leaves(value))]


def _label(call: Inferred, outer: str) -> str:
    """A formula with no name takes that of the op that it is part of, or else of its functions."""
    if call.op.name != "apply_formula":
        return call.op.name
    if call.arguments["name"]:
        return str(call.arguments["name"])
    called = [
        x.op for x in nodes.ordered(nodes.read(call.arguments["formula"])) if is_function(x.op)
    ]
    return (
        outer * (outer not in ("fused", "lowered"))
        or "_".join([*dict.fromkeys(called)][:4])
        or "arithmetic"
    )


def _can_write(sku: Sku, spec: Spec, target: Ref, same: Collection[str] | None) -> bool:
    if same is None or target.dtype is not spec.dtype:
        return False
    if same and not set(same) <= set(sku.entry.in_place):
        return False
    if sku.entry.strided_outputs or sku.entry.function or sku.backend == "composite":
        return True
    return target.align == VECTOR_BYTES and target.has_strides(spec.strides)
