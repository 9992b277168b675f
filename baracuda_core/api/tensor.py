"""The core's own tensor. The extension makes every array of this class, so the modules below
it, the ops among them, return Tensors without importing it."""

from collections.abc import Iterator
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from baracuda_core import _native
from baracuda_core import array_api as xp
from baracuda_core.api import methods, streams
from baracuda_core.api.front import REDIRECTS
from baracuda_core.api.indexing import Indexer
from baracuda_core.api.methods import operators, reduction, relation, sizes
from baracuda_core.api.transfer import asarray, copy_to, is_reversed
from baracuda_core.array_api import elementwise, linalg
from baracuda_core.base import foreign
from baracuda_core.base.dtypes import BY_CODE, UINT_OF_SIZE, DType, as_dtype
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError
from baracuda_core.base.memory import array_at
from baracuda_core.base.nested import map_nested
from baracuda_core.base.spec import Spec, device_of, ordinal_of

_DL_CPU, _DL_CUDA = 1, 2
_ML_DTYPES = ("bfloat16", "float8_e4m3fn", "float8_e5m2")


class Tensor(_native.Array):
    """An array with NumPy's operators and indexing, and the result of an op.

    Hand it to any framework's `from_dlpack`; nothing is copied.
    """

    __slots__ = ("__weakref__",)
    __array_priority__ = -1.0  # above NumPy's scalars, which then leave `scalar * x` to us

    @property
    def spec(self) -> Spec:
        return Spec.described(self._describe())

    @property
    def dtype(self) -> DType:
        return BY_CODE[self._describe()[2]]

    @property
    def device(self) -> str:
        return device_of(self._describe()[3])

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.spec.nbytes

    __array_namespace__ = methods.namespace
    __add__, __radd__, __iadd__ = operators("add")
    __sub__, __rsub__, __isub__ = operators("sub")
    __mul__, __rmul__, __imul__ = operators("mul")
    __truediv__, __rtruediv__, __itruediv__ = operators("div", elementwise.quotient)
    __floordiv__, __rfloordiv__, __ifloordiv__ = operators("floor_divide", elementwise.floored)
    __mod__, __rmod__, __imod__ = operators("remainder")
    __pow__, __rpow__, __ipow__ = operators("pow", elementwise.power)
    __matmul__, __rmatmul__, __imatmul__ = operators("matmul", linalg.product)
    __and__, __rand__, __iand__ = operators("bitwise_and")
    __or__, __ror__, __ior__ = operators("bitwise_or")
    __xor__, __rxor__, __ixor__ = operators("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = operators("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = operators("bitwise_right_shift")
    __eq__, __ne__ = relation("eq"), relation("ne")
    __lt__, __le__, __gt__, __ge__ = relation("lt"), relation("le"), relation("gt"), relation("ge")
    __hash__ = _native.Array.__hash__
    __abs__, __invert__, __neg__, __pos__ = xp.abs, xp.bitwise_invert, xp.negative, xp.positive

    all, any = reduction(xp.all), reduction(xp.any)
    argmax, argmin = reduction(xp.argmax), reduction(xp.argmin)
    max, min = reduction(xp.max), reduction(xp.min)
    sum, prod = reduction(xp.sum), reduction(xp.prod)
    mean, std, var = reduction(xp.mean), reduction(xp.std), reduction(xp.var)
    astype, clip, conj, copy = xp.astype, xp.clip, xp.conj, xp.positive
    real, imag, mT = property(xp.real), property(xp.imag), property(xp.matrix_transpose)

    @property
    def T(self) -> Any:
        return self.transpose()

    def transpose(self, *axes: Any) -> Any:
        """A view with the axes in this order, or reversed."""
        return xp.permute_dims(self, sizes(axes) if axes else [*range(self.ndim)][::-1])

    def reshape(self, *shape: Any) -> Any:
        return xp.reshape(self, sizes(shape))

    def ravel(self) -> Any:
        return xp.reshape(self, -1)

    def flatten(self) -> Any:
        """As `ravel`, but always a copy."""
        return xp.reshape(self, -1, copy=True)

    def squeeze(self, axis: Any = None) -> Any:
        ones = [d for d, size in enumerate(self.shape) if size == 1]
        return xp.squeeze(self, ones if axis is None else axis)

    def to_device(self, device: Any, /, *, stream: Any = None) -> Any:
        """The copy is complete on return, so it is ready on any stream."""
        return xp.asarray(self, device=device)

    def __len__(self) -> int:
        if not self.ndim:
            raise ArgumentTypeError("a 0-d tensor has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(xp.any(self == value))

    def __getitem__(self, index: Any) -> Any:
        return Indexer(self, index).get()

    def __setitem__(self, index: Any, value: Any) -> None:
        Indexer(self, index).set(value)

    def __repr__(self) -> str:
        if REDIRECTS or streams.recording:  # where no op runs at once
            return f"Tensor({self.spec})"
        shown, options = self, np.get_printoptions()
        is_cut = self.size > options["threshold"]
        # Only the edges leave the device. With one element more, NumPy still prints its dots.
        edge = options["edgeitems"]
        for d in (d for d, size in enumerate(self.shape) if is_cut and size > 2 * edge + 1):
            ends = (shown[(*[slice(None)] * d, s)] for s in (slice(edge + 1), slice(-edge, None)))
            shown = xp.concat([*ends], axis=d)
        values = shown.numpy().astype(self.dtype.wide.numpy)
        text = np.array2string(
            values, separator=", ", prefix="Tensor(", threshold=0 if is_cut else None
        )
        shape = f", shape={self.shape}" if is_cut or not self.size else ""
        return f"Tensor({text}{shape}, dtype={self.dtype}, device={self.device!r})"

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def numpy(self) -> NDArray[Any]:
        """The values on the host, copied from a GPU. bf16 and FP8 arrive as ml_dtypes."""
        host = asarray(self, device="cpu")
        return array_at(host.data_ptr, host.spec, owner=host, readonly=host.readonly)

    def item(self) -> Any:
        return self.numpy().item()

    def tolist(self) -> Any:
        return self.numpy().tolist()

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

    __copy__ = copy

    def __deepcopy__(self, _: object) -> Any:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle names only `bc.asarray` and a NumPy array, so every release opens it."""
        return partial(asarray, device=self.device), (np.require(self.numpy(), None, "W"),)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if self.device != "cpu":
            raise ArgumentTypeError(f"the tensor is on {self.device}; copy it with .numpy()")
        return np.array(self.numpy(), dtype=dtype, copy=copy)

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Any:
        """Left alone, `np.sum` and its like would call our methods, and return no NumPy array."""
        args, kwargs = map_nested(_is_on_host, np.asarray, (args, kwargs))
        return function.__wrapped__(*args, **kwargs)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        spec, stream = self.spec, streams.current_stream()
        if spec.device == "cpu" or spec.dtype.numpy_name in _ML_DTYPES:
            raise AttributeError(f"the CUDA array interface cannot describe {spec}; use DLPack")
        is_ordered = self._order_before(stream, not self.readonly)
        strides = tuple(stride * spec.dtype.itemsize for stride in spec.strides)
        return {
            "version": 3,
            "shape": spec.shape,
            "typestr": spec.dtype.numpy.str,
            "data": (self.data_ptr if spec.size else 0, self.readonly),
            "strides": None if spec.is_contiguous else strides,
            "stream": stream if is_ordered else None,
        }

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
        # A legacy capsule has no flag for read-only memory. A negative stride aborts PyTorch.
        if copy or moves or (self.readonly and not versioned) or is_reversed(self):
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


def _is_on_host(x: Any) -> bool:
    return isinstance(x, Tensor) and x.device == "cpu"


def from_ml_dtypes(array: NDArray[Any]) -> Tensor:
    """NumPy's DLPack refuses bf16 and FP8, so such an array travels as integers of its size."""
    if not array.dtype.isnative or array.dtype.name not in _ML_DTYPES:
        raise ArgumentTypeError(f"dtype {array.dtype.str} with strides {array.strides}")
    dtype = as_dtype(array.dtype)
    raw = _native.import_array(array.view(UINT_OF_SIZE[dtype.itemsize].numpy))
    return raw._view(raw.shape, raw.strides, dtype.code, 0)
