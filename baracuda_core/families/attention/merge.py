"""merge_attention_states: attention over all the keys, from attention over each part of them."""

from functools import reduce

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.errors import ArgumentTypeError, ArgumentValueError, require
from baracuda_core.families.attention.problem import require_same_dtype
from baracuda_core.families.map import elementwise
from baracuda_core.spec import Spec

_AT_ONCE = 8  # parts in one kernel, whose loads are all in flight together


def infer(parts: list[Spec], lses: list[Spec]) -> tuple[Spec, Spec]:
    require(len(lses) == len(parts), "'lses' needs one tensor for each of 'parts'")
    shape = parts[0].shape
    require(shape, "'parts' need an axis of features")
    for part, lse in zip(parts, lses):
        require_same_dtype(parts[0], parts=part)
        if part.shape != shape or lse.shape != shape[:-1]:
            raise ArgumentValueError(
                f"'parts' must all be {shape} and 'lses' {shape[:-1]}, "
                f"not {part.shape} and {lse.shape}"
            )
        if lse.dtype.kind != "float":
            raise ArgumentTypeError(f"'lses' holds {lse.dtype}; pass floats")
    return Spec(shape, parts[0].dtype), Spec(shape[:-1], lses[0].dtype)


def _merge(p: Builder, parts: list[Ref], lses: list[Ref], output: Ref, lse: Ref) -> None:
    """A part with no keys has an lse of -inf, and its values are never used."""
    each, wide = range(len(parts)), output.dtype.wide
    shares = f"""
peak = {reduce("maximum({}, {})".format, (f"l{k}" for k in each))}
{"; ".join(f"e{k} = 0 if l{k} == -inf else exp(l{k} - peak)" for k in each)}
total = {" + ".join(f"e{k}" for k in each)}
peak + log(total), {", ".join(f"e{k} / total if total else 0" for k in each)}"""
    weights = [p.empty(lse.shape, wide) for _ in each]
    elementwise(p, shares, [lse, *weights], wide, **{f"l{k}": lses[k] for k in each})
    values = {f"x{k}": parts[k] for k in each} | {f"w{k}": weights[k].unsqueeze(-1) for k in each}
    elementwise(
        p, " + ".join(f"(w{k} * x{k} if w{k} else 0)" for k in each), output, wide, **values
    )


def plan(p: Builder, parts: list[Ref], lses: list[Ref], output: Ref, lse: Ref) -> None:
    wide = output.dtype.wide
    while len(parts) > _AT_ONCE:
        merged = p.empty(output.shape, wide), p.empty(lse.shape, wide)
        _merge(p, parts[:_AT_ONCE], lses[:_AT_ONCE], *merged)
        parts, lses = [merged[0], *parts[_AT_ONCE:]], [merged[1], *lses[_AT_ONCE:]]
    _merge(p, parts, lses, output, lse)
