"""Host memory at an address, as NumPy sees it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from baracuda_core.base.spec import Spec


class _HostMemory:
    def __init__(self, interface: dict[str, Any], owner: object) -> None:
        self.__array_interface__ = interface
        self.owner = owner


def array_at(
    address: int, spec: Spec, owner: object = None, readonly: bool = False
) -> NDArray[Any]:
    if 0 in spec.shape:
        return np.empty(spec.shape, spec.dtype.numpy)
    itemsize = spec.dtype.itemsize
    interface = {
        "version": 3,
        "data": (address, readonly),
        "typestr": f"|V{itemsize}",
        "shape": spec.shape,
        "strides": tuple(stride * itemsize for stride in spec.strides),
    }
    return np.asarray(_HostMemory(interface, owner)).view(spec.dtype.numpy)
