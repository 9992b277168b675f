"""linear, with the weight split among the ranks by output or by input features."""

from typing import Any

from baracuda_core.base.errors import require
from baracuda_core.base.value import Ops, Value
from baracuda_core.families.gemm.checks import require_row, require_same_dtype
from baracuda_core.families.parallel.collectives import collectives_of


def _check(input: Value, weight: Value, bias: Value | None) -> None:
    require_same_dtype(input, weight=weight, bias=bias)
    require(
        input.ndim and weight.ndim == 2 and weight.shape[1] == input.shape[-1],
        f"'weight' has shape {weight.shape}; for an input of {input.shape} it must be "
        "(output features, input's last axis), as this rank holds them",
    )
    require_row(weight.shape[0], bias=bias)


def by_columns(ops: Ops, input: Value, weight: Value, bias: Value | None, group: Any) -> Value:
    _check(input, weight, bias)
    ranks = collectives_of(group)
    return ranks.gathered(ops.linear(ranks.shared(input), weight, bias))


def by_rows(ops: Ops, input: Value, weight: Value, bias: Value | None, group: Any) -> Value:
    _check(input, weight, bias)
    total = collectives_of(group).summed(ops.linear(input, weight))
    return total + bias if bias else total
