"""merge_attention_states: attention over all the keys, from attention over each part of them."""

from functools import reduce
from typing import cast

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.errors import require
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.schedules.formulas import elementwise

_AT_ONCE = 8  # parts in one kernel, whose loads are all in flight together

# Two parts of our own, which come with their masses: each weighs mass * exp(lse).
OF_TWO = "a", "a_lse", "a_mass", "b", "b_lse", "b_mass"
TWO = """
share = sigmoid(a_lse - b_lse + log(a_mass) - log(b_mass))
b if a_lse == -inf else a * share + b * (1 - share)"""


def infer(parts: list[Spec], lses: list[Spec]) -> tuple[Spec, Spec]:
    require(len(lses) == len(parts), "'lses' needs one tensor for each of 'parts'")
    shape = parts[0].shape
    checks.min_rank(1, parts=parts[0])
    for part, lse in zip(parts, lses):
        checks.dtype(parts[0].dtype, parts=part)
        checks.shape(shape, parts=part)
        checks.shape(shape[:-1], lses=lse)
        checks.kind("float", lses=lse)
    return Spec(shape, parts[0].dtype), Spec(shape[:-1], lses[0].dtype)


def _merge(
    p: Builder, parts: list[Ref], lses: list[Ref], mass: Ref | int, output: Ref, sums: list[Ref]
) -> None:
    """The first part weighs mass * exp(its lse). `sums` is the lse, or the same in two factors.

    A part with no keys has an lse of -inf, and its values are never used.
    """
    each, wide = range(len(parts)), output.dtype.wide
    shares = f"""
peak = {reduce("maximum({}, {})".format, (f"l{k}" for k in each))}
{"; ".join(f"e{k} = 0 if l{k} == -inf else exp(l{k} - peak){'' if k else ' * mass'}" for k in each)}
total = {" + ".join(f"e{k}" for k in each)}
{"peak + log(total)" if len(sums) == 1 else "peak, total"}, \
{", ".join(f"e{k} / total if total else 0" for k in each)}"""
    weights = [p.empty(lses[0].shape, wide) for _ in each]
    elementwise(p, shares, [*sums, *weights], wide, mass=mass, **{f"l{k}": lses[k] for k in each})
    values = {f"x{k}": parts[k] for k in each} | {f"w{k}": weights[k].unsqueeze(-1) for k in each}
    elementwise(
        p, " + ".join(f"(w{k} * x{k} if w{k} else 0)" for k in each), output, wide, **values
    )


def plan(p: Builder, parts: list[Ref], lses: list[Ref], output: Ref, lse: Ref) -> None:
    wide, mass = output.dtype.wide, cast(Ref | int, 1)
    while len(parts) > _AT_ONCE:
        merged, peak, total = (p.empty(ref.shape, wide) for ref in (output, lse, lse))
        _merge(p, parts[:_AT_ONCE], lses[:_AT_ONCE], mass, merged, [peak, total])
        parts, lses, mass = [merged, *parts[_AT_ONCE:]], [peak, *lses[_AT_ONCE:]], total
    _merge(p, parts, lses, mass, output, [lse])


def composite(ops: Ops, parts: list[Value], lses: list[Value]) -> tuple[Value, Value]:
    dtype, wide = parts[0].dtype, parts[0].dtype.wide
    stacked = ops.stack([lse.to(wide) for lse in lses])
    peak = ops.amax(stacked, 0)
    weights = ops.map("0 if l == -inf else exp(l - peak)", wide, l=stacked, peak=peak)
    total = ops.sum(weights, 0)
    columns = {"l": stacked, "w": weights, "total": total}
    columns = {name: value.unsqueeze(-1) for name, value in columns.items()}
    terms = ops.map("0 if l == -inf else w / total * x", wide, x=ops.stack(parts), **columns)
    lse = ops.map("-inf if total == 0 else peak + log(total)", wide, peak=peak, total=total)
    return ops.sum(terms, 0).to(dtype), lse.to(lses[0].dtype)
