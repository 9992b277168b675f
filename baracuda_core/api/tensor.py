"""The core's own tensor. The extension makes every array of this class, so the modules below
it, the ops among them, return Tensors without importing it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from baracuda_core import _native, ops
from baracuda_core.api.comparison import compare
from baracuda_core.api.transfer import asarray, copy_to
from baracuda_core.base import foreign
from baracuda_core.base.dtypes import UINT_OF_SIZE, DType, as_dtype
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError
from baracuda_core.base.memory import array_at
from baracuda_core.base.spec import Spec, ordinal_of

_DL_CPU, _DL_CUDA = 1, 2
_ML_DTYPES = ("bfloat16", "float8_e4m3fn", "float8_e5m2")


class Tensor(_native.Array):
    """The result of an op. Hand it to any framework's `from_dlpack`; nothing is copied."""

    __slots__ = ()

    @property
    def spec(self) -> Spec:
        return Spec.described(self._describe())

    @property
    def dtype(self) -> DType:
        return self.spec.dtype

    @property
    def device(self) -> str:
        return self.spec.device

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self.spec.size

    def __repr__(self) -> str:
        return f"Tensor({self.spec})"

    def numpy(self) -> NDArray[Any]:
        """The values on the host, copied from a GPU. bf16 and FP8 arrive as ml_dtypes."""
        host = asarray(self, device="cpu")
        return array_at(host.data_ptr, host.spec, owner=host, readonly=host.readonly)

    def item(self) -> Any:
        return self.numpy().item()

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ArgumentValueError(
                f"the truth of {self.size} elements is ambiguous; use ops.any or ops.all"
            )
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.numpy())

    def __float__(self) -> float:
        return float(self.numpy())

    def __complex__(self) -> complex:
        return complex(self.numpy())

    def __index__(self) -> int:
        return self.numpy().__index__()

    def __eq__(self, other: object) -> Any:
        return compare("eq", self, other)

    def __ne__(self, other: object) -> Any:
        return compare("ne", self, other)

    __hash__ = _native.Array.__hash__

    def __deepcopy__(self, _: object) -> "Tensor":
        copy: Tensor = ops.astype(self, self.dtype)
        return copy

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if self.device != "cpu":
            raise ArgumentTypeError(f"the tensor is on {self.device}; copy it with .numpy()")
        return np.array(self.numpy(), dtype=dtype, copy=copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        ordinal = ordinal_of(self.device)
        return (_DL_CPU, 0) if ordinal < 0 else (_DL_CUDA, ordinal)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        source = self
        versioned = max_version is not None and max_version[0] >= 1
        moves = dl_device is not None and tuple(dl_device) != self.__dlpack_device__()
        # A legacy capsule has no flag for read-only memory.
        if copy or moves or (self.readonly and not versioned):
            if copy is False:
                raise BufferError("this export needs a copy, and copy=False forbids one")
            kind, index = dl_device or self.__dlpack_device__()
            if kind not in (_DL_CPU, _DL_CUDA):
                raise BufferError(f"cannot export to DLPack device {dl_device}")
            source = copy_to(self, "cpu" if kind == _DL_CPU else f"cuda:{index}")
        stream, ordinal = 1 if stream is None else stream, ordinal_of(source.device)
        keeper = foreign.keeper_of(stream, ordinal) if ordinal >= 0 and stream > 2 else None
        return source._export(stream, versioned, keeper)


_native.set_tensor_class(Tensor)


def from_ml_dtypes(array: NDArray[Any]) -> Tensor:
    """NumPy's DLPack refuses bf16 and FP8, so such an array travels as integers of its size."""
    if not array.dtype.isnative or array.dtype.name not in _ML_DTYPES:
        raise ArgumentTypeError(f"dtype {array.dtype.str} with strides {array.strides}")
    dtype = as_dtype(array.dtype)
    raw = _native.import_array(array.view(UINT_OF_SIZE[dtype.itemsize].numpy))
    return raw._view(raw.shape, raw.strides, dtype.code, 0)
