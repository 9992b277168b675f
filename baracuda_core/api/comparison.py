"""`==` and `!=` of a bc.Tensor. They promote as NumPy does, where the ops follow PyTorch."""

from typing import TYPE_CHECKING, Any

import numpy as np

from baracuda_core import ops
from baracuda_core.api.transfer import asarray
from baracuda_core.base import dtypes

if TYPE_CHECKING:
    from baracuda_core.api.tensor import Tensor


def compare(op: str, x: "Tensor", other: Any) -> Any:
    function, found = getattr(ops, op), None
    if type(other) in (bool, int, float, complex):
        found = _with_number(x, other)
    elif other is not None and not isinstance(other, str | bytes):
        is_plain = isinstance(other, list | tuple | np.generic)
        if not is_plain and not hasattr(other, "__dlpack__"):
            return NotImplemented
        found = asarray(other, device=x.device if is_plain else None)
    if found is None:  # nothing of this dtype equals it
        return ops.full(x.shape, op == "ne", dtype=dtypes.bool_, device=x.device)
    if dtypes.uint64 in (pair := (x.dtype, found.dtype)) and "int" in (d.kind for d in pair):
        signed, unsigned = (x, found) if x.dtype.kind == "int" else (found, x)
        same = ops.eq(ops.astype(signed, dtypes.uint64), unsigned)
        return function(ops.logical_and(same, ops.ge(signed, 0)), True)
    common = np.promote_types(*(dtype.wide.numpy for dtype in pair))
    return function(asarray(x, common), asarray(found, common))


def _with_number(x: "Tensor", number: complex) -> "Tensor | None":
    """A Python number takes the tensor's dtype, unless it is of a higher kind."""
    dtype = dtypes.OF_NUMBER[type(number)]
    if dtypes.can_cast(dtype, x.dtype):
        dtype = x.dtype
    elif x.dtype.inexact:
        dtype = x.dtype.complex
    if isinstance(number, int) and dtype.kind in ("int", "uint"):
        limits = np.iinfo(dtype.numpy)
        if not limits.min <= number <= limits.max:
            return None
    with np.errstate(over="ignore"):
        return asarray(
            np.array(float(number.real) if dtype.kind == "float" else number).astype(dtype.numpy)
        )
