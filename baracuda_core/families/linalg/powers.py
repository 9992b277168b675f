"""Powers of matrices and of vectors."""

from typing import Any

from baracuda_core.base.dtypes import bool_
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.linalg.matrices import square


def matrix_power(ops: Ops, input: Value, n: int) -> Any:
    side = square(input, "input")[1]
    if n == 0:
        return (
            ops.eye(side, dtype=bool_, device=input.device)
            .to(input.dtype)
            .broadcast_to(input.shape)
        )
    if n < 0 and (not input.dtype.inexact or input.dtype.wide is not input.dtype):
        raise checks.bad_value("n", n, f"not be negative, since {input.dtype} has no inverse")
    power = base = input if n > 0 else ops.linalg_inv(input)
    for bit in f"{abs(int(n)):b}"[1:]:
        power = power @ power @ base if bit == "1" else power @ power
    return power


def vander(ops: Ops, x: Value, N: int | None) -> Any:
    x = x if x.ndim else x.reshape(1)
    columns = x.shape[-1] if N is None else N
    checks.at_least(2, N=columns)
    j = ops.arange(columns, device=x.device)
    return ops.cumprod(ops.map("1 if j == 0 else x", x.dtype, x=x.unsqueeze(-1), j=j), -1)
