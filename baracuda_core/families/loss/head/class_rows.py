"""cross_entropy's row program and its backward pass as one loop, with what a head adds to it."""

from collections.abc import Mapping, Sequence
from typing import Any

from baracuda_core import catalog
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.families.loss.head.logits import Scaling
from baracuda_core.families.map import applied, lowering, traits
from baracuda_core.ir import derivative, nodes
from baracuda_core.ir.formula import scope_of
from baracuda_core.ir.operands import Constant, Input

# Over the variables of cross_entropy's formula. Of equal logits the first is the argmax.
_RESULTS = """square = share * (peak + log(total)) ** 2 if kept else 0
first = amin(int32(position if input == peak else row_end))
(loss if z_loss is None else loss + z_loss * square), cast(not soft and kept and first == target)"""


def score(
    p: Builder,
    arguments: dict[str, Any],
    scaling: Scaling,
    z_loss: float,
    outputs: Sequence[Ref | None],
    grad: Ref | None,
    gradients: Mapping[str, Ref | None],
) -> None:
    """For cross_entropy's `arguments`, writes each sample's loss and whether it is a hit. From the
    losses' cotangent it also writes the `gradients` that are not None."""
    op, wanted = catalog.find("cross_entropy"), {name: r for name, r in gradients.items() if r}
    call = traits.Call(op, dict.fromkeys(op.names) | arguments | {"reduction": "none"})
    operands, given = call.operands, scope_of(call.typed)
    numbers = {
        name: lowering.added(operands, Constant(number, call.compute)) if number else None
        for name, number in {**scaling._asdict(), "z_loss": z_loss}.items()
    }
    formula = traits.reader(call.key, **numbers)
    (formula.scope["loss"],) = formula.results(str(op.formula))
    results = formula.results(_RESULTS)
    # The formula reads logits from the row, and picks the target's. Both are scaled.
    scaled = {
        x: traits.reader(call.key, x=x, **numbers).run("scaled_logit(x, inner, outer)")
        for x in nodes.ordered(results)
        if given["input"] is (x.args[0] if x.op == "pick" else x)
    }
    results = nodes.substituted(results, scaled)

    arriving = lowering.added(operands, Input(grad, call.compute)) if grad else None
    derived = derivative.gradients(
        results[:1],
        [arriving],
        [given[name] for name in wanted],
        lambda k: applied.is_per_row(operands[k].ref, call.row),
    )
    results += tuple(x or nodes.constant(0, call.compute) for x in derived)
    shapes = (((1,) * len(call.shape) + call.values[n].shape)[-len(call.shape) :] for n in wanted)
    targets = [*outputs, *map(traits.reshaped, wanted.values(), shapes)]
    lowering.run(p, call.shape, call.row, operands, targets, results)
