"""Numbers that are known when a plan is made, as a tensor in its workspace."""

from collections.abc import Sequence
from struct import pack

import numpy as np

from baracuda_core.backends.arguments import Packed
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType

_PER_LAUNCH = 256
_FORMATS = {dtypes.int64: "q", dtypes.float64: "d"}


def constant_vector(p: Builder, values: Sequence[float], dtype: DType) -> Ref:
    """`dtype` is int64 or float64."""
    ref = p.empty((len(values),), dtype)
    if p.on_host:
        p.host(np.copyto, ref, np.array(values, dtype.numpy))
        return ref
    kernel = Kernel("map/constants.cu", f"store_constants<{_PER_LAUNCH}>")
    for start in range(0, len(values), _PER_LAUNCH):
        some = values[start : start + _PER_LAUNCH]
        data = pack(f"{len(some)}{_FORMATS[dtype]}", *some).ljust(8 * _PER_LAUNCH, b"\0")
        p.launch(kernel, 1, len(some), Packed(data, 8), ref.narrow(0, start, len(some)))
    return ref
