"""rope_and_cache: all that lies between a layer's projection and its attention."""

from math import prod
from typing import Any

from baracuda_core.backends.arguments import struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.attention import cache, rope
from baracuda_core.ir.operands import Exact
from baracuda_core.schedules.formulas import elementwise

Arguments = dict[str, Any]


def infer(q: Spec, k: Spec, cos: Spec, sin: Spec, positions: Spec, arguments: Arguments) -> Spec:
    checks.axes("tokens, heads, size", q=q)
    checks.shape((q.shape[0], "heads", q.shape[2]), k=k)
    axes = () if arguments["mrope_section"] is None else (len(arguments["mrope_section"]),)
    checks.shape((*axes, q.shape[0]), positions=positions)
    checks.dtype(q.dtype, k=k)
    cache.check(("k", "v", "k_pages", "v_pages"), arguments, "slots")
    batched = Spec((*axes, 1, q.shape[0]), positions.dtype)
    rope.infer(Spec((1, *q.shape), q.dtype), cos, sin, batched, arguments | {"positions": batched})
    return Spec(q.shape, q.dtype)


def _rope_options(positions: Any, arguments: Arguments) -> Arguments:
    """For a batch of one."""
    return rope.options({**arguments, "positions": positions.unsqueeze(-2)})


def plan_fused(
    p: Builder, cos: Ref, positions: Ref, slots: Ref, arguments: Arguments, output: Ref
) -> None:
    tokens = [arguments[name].unsqueeze(0) for name in "qkv"]
    pages = [arguments[name] for name in ("k_pages", "v_pages")]
    like = output.dtype, 2 * cos.shape[1], 1
    if any((ref.dtype, ref.shape[3], ref.strides[3]) != like for ref in (*tokens, *pages)):
        raise Refused("it needs dense heads of one dtype and size, which are rotated whole")
    locator = cache.at_slots(p, slots, pages[0])
    targets = [rope.heads(output.unsqueeze(0)), *(struct(rope.heads(x), locator) for x in pages)]
    rotation = rope.Rotation(p, [*tokens, *pages], _rope_options(positions, arguments))
    jobs = list(zip(tokens, targets))
    rotation.launch("rope_and_cache", jobs, slots.dtype, overlaps=True)


def plan_in_passes(
    p: Builder, q: Ref, k: Ref, positions: Ref, arguments: Arguments, output: Ref
) -> None:
    a, options = arguments, _rope_options(positions, arguments)
    keys = p.ops.rope(k.unsqueeze(0), **options).select(0, 0)
    p.ops.rope(q.unsqueeze(0), **options, out=output.unsqueeze(0))
    cache.plan_slots(p, keys, a["v"], a["k_pages"], a["v_pages"], a["slots"], a)
    slots, room = Exact(a["slots"].reshape(q.shape[0], 1, 1)), prod(a["k_pages"].shape[:2])
    elementwise(p, "nan if slot >= room else x", output, x=output, slot=slots, room=room)


def gradient(
    ops: Ops,
    needs: set[str],
    grad: Value,
    q: Value,
    cos: Value,
    sin: Value,
    positions: Value,
    arguments_spec: Arguments,
) -> dict[str, Value]:
    """That of rope, on a batch of one. `q` is kept only for the tables' gradients."""
    wanted = {"x" if name == "q" else name for name in needs}
    x = q.unsqueeze(0) if needs - {"q"} else q
    options = _rope_options(positions, arguments_spec | {"cos": cos, "sin": sin})
    found = rope.gradient(ops, wanted, grad.unsqueeze(0), x, options)
    if "x" in found:
        found["q"] = found.pop("x").squeeze(0)
    return found
