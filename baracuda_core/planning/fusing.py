"""Planning a composite as one graph: each call becomes loops if it can, or stays opaque."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.base.trees import leaves, map_leaves
from baracuda_core.catalog.op import Op
from baracuda_core.families.map import traits
from baracuda_core.families.map.traits import Arguments
from baracuda_core.ir import nodes
from baracuda_core.ir.loops import Loop
from baracuda_core.ir.partition import Opaque, reads
from baracuda_core.ir.stages import stages
from baracuda_core.planning.flat import map_tree
from baracuda_core.planning.inference import Inferred
from baracuda_core.planning.sharing import Placed, first_overlap
from baracuda_core.schedules.graph import Graph
from baracuda_core.schedules.product.dense import Product, can_run
from baracuda_core.schedules.product.fusion import ProductCall

Write = Callable[[Inferred, list[Any]], None]  # adds the steps of a call, given its targets


def compares(op: Op, arguments: Arguments) -> bool:
    """Whether the gradient looks for a result among the arguments, so needs their very bits."""
    if not op.entry.row:
        return op.compares
    made = nodes.ordered(traits.results(traits.Call(op, arguments).key))
    return any(x.op == "reduce" and x.value[0] in ("Amax", "Amin") for x in made)


class Collector:
    def __init__(self, p: Builder, buffers: list[Ref], write: Write, chosen: list[Any]) -> None:
        self.p, self.write, self.chosen, self.graph = p, write, chosen, Graph(p, buffers)
        self.work: list[Loop | Opaque] = []

    def add(self, call: Inferred, targets: list[Any], fresh: int) -> None:
        """The call's own buffers are those from number `fresh` on."""
        p, inputs = self.p, [ref for _, ref in call.tensors]
        steps, chosen = len(p.steps), len(self.chosen)
        if compares(call.op, call.arguments):
            self.graph.rounded.update(ref.slot for ref in inputs)
        try:
            if not call.op.fuses:
                raise Refused
            self.write(call, targets)
            self._require_single_assignment(p.steps[steps:], fresh, targets)
            self.work += (stage for loop in p.steps[steps:] for stage in stages(loop, p.empty))
        except Refused:
            del self.chosen[chosen:]

            def plan(place: Callable[[Ref], Ref]) -> None:
                values = [
                    map_tree(lambda x: place(x) if isinstance(x, Ref) else x, x)
                    for x in call.arguments.values()
                ]
                self.write(Inferred(call.op, values), map_leaves(place, targets))

            opaque, product = Opaque(inputs, [*leaves(targets)], plan), self._product(call, targets)
            self.work.append(ProductCall(opaque, product) if product else opaque)
        del p.steps[steps:]

    def _product(self, call: Inferred, targets: list[Any]) -> Product | None:
        """If that is all that the call's planner asks for, and our own kernel can run it."""
        p, outputs = self.p, [*leaves(targets)]
        if "cublaslt" not in call.op.backends or len(outputs) != 1 or p.on_host:
            return None
        if p.prefer.batch_invariant:  # an epilogue skips a rounding, and only some shapes get one
            return None
        steps, chosen = len(p.steps), len(self.chosen)
        with suppress(Refused):
            self.write(call, targets)
        del self.chosen[chosen:]
        match p.steps[steps:]:
            case [Product(epilogue=Loop(targets=[whole])) as product] if can_run(p, product):
                fills = whole.coincides(outputs[0]) and whole.slot < 0
                return (
                    product
                    if fills and whole.size == self.graph.buffers[~whole.slot].size
                    else None
                )
        return None

    def _require_single_assignment(
        self, loops: Sequence[Loop | Product], fresh: int, targets: list[Any]
    ) -> None:
        written, own = defaultdict(list), {ref.slot for ref in leaves(targets)}
        for loop in loops:
            if not isinstance(loop, Loop):
                raise Refused
            for ref in filter(None, (*reads(loop), *loop.targets)):
                if ref.slot < 0 and ref.dtype is not self.graph.buffers[~ref.slot].dtype:
                    raise Refused
            for ref in loop.targets:
                written[ref.slot].append(Placed(ref.offset, ref))
        for slot, parts in written.items():
            if (~slot < fresh and slot not in own) or (len(parts) > 1 and first_overlap(parts, [])):
                raise Refused
