"""aten's three Fourier transforms, of which torch.fft's are made."""

from typing import Any

from baracuda_core.base.value import Ops, Value
from baracuda_torch.routing.calls import (
    decline_if,
    translates,
)

# By aten's number for the divisor: 1, sqrt(n) or n. An inverse transform reads it backwards.
_NORMS = ("backward", "ortho", "forward")


@translates("_fft_c2c")
def _complex(ops: Ops, self: Value, dim: list[int], normalization: int, forward: bool) -> Any:
    decline_if(not dim)
    if forward:
        return ops.fft_fftn(self, None, dim, _NORMS[normalization])
    return ops.fft_ifftn(self, None, dim, _NORMS[~normalization])


@translates("_fft_r2c")
def _from_real(ops: Ops, self: Value, dim: list[int], normalization: int, onesided: bool) -> Any:
    return (ops.fft_rfftn if onesided else ops.fft_fftn)(self, None, dim, _NORMS[normalization])


@translates("_fft_c2r")
def _to_real(ops: Ops, self: Value, dim: list[int], normalization: int, last_dim_size: int) -> Any:
    sizes = [*(self.shape[d] for d in dim[:-1]), last_dim_size]
    return ops.fft_irfftn(self, sizes, dim, _NORMS[~normalization])
