"""linear, with the weight split among the ranks by output or by input features."""

from typing import Any

from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.parallel.collectives import collectives_of


def _check(input: Value, weight: Value, bias: Value | None) -> None:
    checks.dtype(input.dtype, weight=weight, bias=bias)
    checks.min_rank(1, input=input)
    checks.shape(("this rank's output features", input.shape[-1]), weight=weight)
    checks.shape((weight.shape[0],), bias=bias)


def by_columns(ops: Ops, input: Value, weight: Value, bias: Value | None, group: Any) -> Value:
    _check(input, weight, bias)
    ranks = collectives_of(group)
    return ranks.gathered(ops.linear(ranks.shared(input), weight, bias))


def by_rows(ops: Ops, input: Value, weight: Value, bias: Value | None, group: Any) -> Value:
    _check(input, weight, bias)
    total = collectives_of(group).summed(ops.linear(input, weight))
    return total + bias if bias else total
