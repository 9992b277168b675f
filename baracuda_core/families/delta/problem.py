"""The operands of the gated delta rule, as every method takes them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import float64
from baracuda_core.base.spec import Spec


def depth_of(k: Spec) -> int:
    """The key size that kernels are compiled for."""
    return 64 if k.shape[3] <= 64 else 128 if k.shape[3] <= 128 else 256


class Problem(NamedTuple):
    q: Ref
    k: Ref
    v: Ref
    g: Ref
    beta: Ref
    scale: float
    normalises: bool

    @staticmethod
    def of(p: Builder, arguments: Mapping[str, Any]) -> "Problem":
        q, k, v, g, beta, scale = (arguments[name] for name in Problem._fields[:-1])
        widest = 128 if k.dtype is float64 else 256
        if not p.on_host and k.shape[3] > widest:
            raise Refused(f"its keys have {k.shape[3]} channels, and a GPU takes at most {widest}")
        scale = k.shape[3] ** -0.5 if scale is None else scale
        return Problem(q, k, v, g, beta, scale, arguments["use_qk_l2norm_in_kernel"])

    @property
    def per_channel(self) -> bool:
        return self.g.ndim == 4

    @property
    def sharing(self) -> int:
        """Heads of values to one of keys."""
        return self.v.shape[2] // self.k.shape[2]
