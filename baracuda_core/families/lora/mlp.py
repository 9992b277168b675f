"""lora_mlp. Of its three wide intermediates it keeps the gate and one other.

In bfloat16 that is the product, which the forward pass writes anyway and the down adapter's
gradient reads: so neither pass writes a third. The up projection is then product over
activation(gate). With float32's exponents, that has the one rounding that storing it would have.
"""

from collections.abc import Mapping
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import bfloat16
from baracuda_core.base.errors import require
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Op
from baracuda_core.families import checks
from baracuda_core.families.gemm.epilogue import ACTIVATIONS, options
from baracuda_core.families.gemm.mlp import gate_formula, gate_gradients
from baracuda_core.families.gemm.products import rows
from baracuda_core.families.gemm.sums import map_products
from baracuda_core.families.lora.backward import gradients_by_name, targets_of
from baracuda_core.families.lora.group import Backward, Forward
from baracuda_core.families.lora.padded_sums import padded_sums
from baracuda_core.families.lora.projection import check_named, latent_spec, named, plain_dtype
from baracuda_core.families.lora.thin import thin_products
from baracuda_core.schedules.formulas import elementwise

_NAMES = "gate", "up", "down"
# Both passes see the gate as it is stored, and 2^-80 from zero at least, so that it can be divided
# out. Where the activation underflows, so does its slope.
_STORED_GATE = """a = cast(bfloat16(a)); size = maximum(abs(a), cast(8.271806125530277e-25))
a = size if a > 0 else -size
"""
_UP_FROM_PRODUCT = "s = {}(a); b = cast(0) if abs(s) < 1e-30 else b * reciprocal_approx(s)\n"


def infer(
    arguments: Mapping[str, Any], x: Spec, residual: Spec | None, activation: str
) -> list[Spec]:
    checks.min_rank(1, x=x)
    checks.one_of(ACTIVATIONS, activation=activation)
    *first, down = named(arguments, *_NAMES)
    hidden, other = (check_named(each, x.shape[-1]) for each in first)
    require(hidden == other, f"'up_weight' has {other} outputs, but 'gate_weight' has {hidden}")
    features = check_named(down, hidden)
    checks.dtype(x.dtype, residual=residual)
    checks.broadcasts((*x.shape[:-1], features), residual=residual)
    wide = [Spec((*x.shape[:-1], width), x.dtype) for width in (features, hidden, hidden)]
    return [*wide, latent_spec(x, first), latent_spec(x, [down])]


def composite(
    ops: Ops, arguments: Mapping[str, Any], x: Value, residual: Value | None, activation: str
) -> list[Any]:
    *first, down = projections = named(arguments, *_NAMES)
    wide = x.to(plain_dtype(x, projections))
    a, b = (each.plain(ops, wide) for each in first)
    product = ops.map(gate_formula(activation), a.dtype, a=a, b=b, **options(activation, a.dtype))
    y = down.plain(ops, product)
    return [(y + residual if residual else y).to(x.dtype), *[None] * 4]


def plan(
    p: Builder,
    arguments: Mapping[str, Any],
    x: Ref,
    residual: Ref | None,
    activation: str,
    outputs: list[Any],
) -> None:
    output, gate, up, latent, down_latent = (ref and rows(ref) for ref in outputs)
    (*first, last), x = named(arguments, *_NAMES), rows(x)
    both = Forward(p, first, x, latent, together=True)
    down = Forward(p, [last], x, down_latent)
    padded_sums(p, both.copies + down.copies)
    both.find_latent(x)
    formula, statics, product = gate_formula(activation), options(activation, x.dtype), None
    if x.dtype is bfloat16:
        formula, product, up = _STORED_GATE + formula, up, None
    product = product or p.empty((x.shape[0], last.weight.shape[1]), x.dtype)
    with p.scratch():
        if both.together:
            map_products(p, formula, [product], both.terms(x), {"a": gate, "b": up}, **statics)
        else:
            gate, up = gate or product, up or p.empty_like(product)
            both.project(0, x, gate)
            both.project(1, x, up)
            elementwise(p, formula, product, a=gate, b=up, **statics)
    down.find_latent(product)
    down.project(
        0, product, output, None, residual and rows(residual.broadcast_to(outputs[0].shape))
    )


def gradient(
    ops: Ops,
    op: Op,
    arguments: Mapping[str, Any],
    wanted: list[bool],
    grad: Value,
    gate: Value,
    up_or_product: Value,
    latent: Value,
    down_latent: Value,
) -> dict[str, Any]:
    saved = dict(zip(op.entry.saved, (gate, up_or_product, latent, down_latent)))
    found = gradients_by_name(ops, op, arguments, wanted, grad_output=grad, **saved)
    return {**found, "residual": grad}


def plan_backward(
    p: Builder,
    op: Op,
    arguments: Mapping[str, Any],
    x: Ref,
    activation: str,
    grad_output: Ref,
    gate: Ref,
    up_or_product: Ref,
    latent: Ref,
    down_latent: Ref,
    gradients: list[Ref],
) -> None:
    *first, last = named(arguments, *_NAMES)
    targets = targets_of(op, arguments, gradients)
    grad_x, dy, gate, kept = targets.get(id(x)), *map(rows, (grad_output, gate, up_or_product))
    both = Backward(p, first, rows(latent), targets, bool(grad_x))
    down = Backward(p, [last], rows(down_latent), targets, True)
    padded_sums(p, both.copies + down.copies)
    thin_products(p, down.passes_over_grads([dy]))

    inner = [p.empty(gate.shape, x.dtype) for _ in first]
    keeps_product = x.dtype is bfloat16
    with p.scratch():
        product = p.empty(gate.shape, x.dtype) if down.reads_input and not keeps_product else None
        with p.scratch():
            terms, addend = down.input_terms([dy])
            formula = "g = g + addend\n" * bool(addend)
            if keeps_product:
                formula += _STORED_GATE + _UP_FROM_PRODUCT.format(ACTIVATIONS[activation])
            formula += gate_gradients(activation, True)
            values = {"a": gate, "b": kept, "addend": addend, **options(activation, x.dtype)}
            map_products(p, formula, [*inner, product], terms, {"g": None}, **values)

        down.find_weight_gradients(product or kept, [dy])
        jobs = both.passes_over_grads(inner) + down.passes_over_input(product or kept)
        thin_products(p, jobs)
    both.finish(rows(x), inner, grad_x and rows(grad_x))
