"""`x[index]` and `x[index] = value`, by NumPy's rules.

Ints, slices and None select a view. Masks and tensors of indices then address some of its axes.
"""

import operator
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from baracuda_core.array_api import promotion
from baracuda_core.array_api.creation import asarray
from baracuda_core.array_api.promotion import NUMBERS, dtype_of, internal
from baracuda_core.array_api.views import viewed
from baracuda_core.base import dtypes
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError, OutOfRangeError
from baracuda_core.catalog.signature import is_symbolic

Basic = Sequence[Any]  # an int or a slice for each axis, and None for each new one
WHOLE = slice(None)


def is_int(item: Any) -> bool:
    return type(item) is int or is_symbolic(item)


def _is_array(item: Any) -> bool:
    return not (item is None or item is ... or type(item) is slice or is_int(item))


def _is_mask(item: Any) -> bool:
    return _is_array(item) and dtype_of(item) is dtypes.bool_


class Indexer:
    """For a bc.Tensor, whose views are addresses and strides."""

    def __init__(self, x: Any, index: Any, numpy_like: bool = True) -> None:
        """If the arrays are not neighbours, the axes that they give come first. To NumPy an int is
        one of them, and to PyTorch it is not."""
        self.x, self.numpy_like = x, numpy_like
        items = [*map(self._item, index if type(index) is tuple else (index,))]
        self.basic: list[Any] = []
        self.arrays: list[Any] = []
        self.axes: list[int] = []  # of the view, which the arrays address
        self._parse(items)
        if self.arrays:
            items = items if numpy_like else [item for item in items if not is_int(item)]
            places = [i for i, item in enumerate(items) if _is_array(item) or is_int(item)]
            self.first = self.axes[0] if places[-1] - places[0] < len(places) else 0

    def call(self, name: str, *args: Any, **kwargs: Any) -> Any:
        return viewed(name, *args) if name == "movedim" else internal(name)(*args, **kwargs)

    def error(self, kind: type[Exception], message: str) -> Exception:
        return kind(message)

    def tensor(self, data: Any, dtype: Any = None) -> Any:
        return asarray(data, dtype=dtype, device=self.x.device)

    def from_uint8(self, item: Any) -> Any:
        """Indices to NumPy, and a mask to PyTorch."""
        return self.call("astype", item, dtypes.int32 if self.numpy_like else dtypes.bool_)

    def view(self) -> Any:
        x, shape, strides, offset = self.x, [], [], 0
        axes = zip(x.shape, x.strides)
        for item in self.basic:
            size, stride = (1, 1) if item is None else next(axes)
            if type(item) is int:
                offset += item % size * stride
            else:
                start, stop, step = (item or WHOLE).indices(size)
                shape.append(length := len(range(start, stop, step)))
                strides.append(stride * step if length > 1 else stride)
                offset += start * stride
        dtype = x.dtype
        return x._view(shape, strides, dtype.code, 0 if 0 in shape else offset * dtype.itemsize)

    def store(self, view: Any, value: Any) -> None:
        """`value` has the view's shape."""
        layouts = [(getattr(t, "data_ptr", None), getattr(t, "strides", 0)) for t in (view, value)]
        if layouts[0] != layouts[1] or value.dtype is not view.dtype:  # as `x[i] += 1` ends
            self.call("astype", value, view.dtype, out=view)

    def update(self, view: Any, name: str, *args: Any) -> None:
        """Stores the result of an op on the view, whose addressed axes have been moved first."""
        self.call(name, moved := self._moved(view, 0), *args, out=moved)

    def get(self) -> Any:
        view = self.view()
        if not self.arrays:
            return view
        if self._is_one_mask() and len(self.axes) == view.ndim:
            return self.call("masked_select", view, self.arrays[0])
        return self.gathered(self._moved(view, self.first))

    def gathered(self, x: Any) -> Any:
        start, end = self.first, self.first + len(self.axes)
        before, sizes, after = x.shape[:start], x.shape[start:end], x.shape[end:]
        if self._is_one_mask():
            (rows,) = self.call("nonzero", self._shaped(self.arrays[0], -1), as_tuple=True)
        else:
            rows = self.call("row_numbers", self._coordinates(), sizes, 0)
        x = self._shaped(x, *before, prod(sizes), *after)
        taken = self.call("index_select", x, start, self._shaped(rows, prod(rows.shape)))
        return self._shaped(taken, *before, *rows.shape, *after)

    def set(self, value: Any) -> None:
        view, dtype = self.view(), dtype_of(self.x)
        value = value if isinstance(value, NUMBERS) else self.tensor(value)
        if promotion.result_type(value).kind == "complex" != dtype.kind:
            raise self.error(ArgumentTypeError, f"{dtype} cannot hold a complex value")
        if isinstance(value, NUMBERS):
            value = promotion.scalar(value, dtype, self.x.device)
            value = self.call("full", (), value, dtype=dtype, device=self.x.device)
        if not self.arrays:
            self.store(view, self._fitted(value, view.shape))
            return
        value = value if dtype_of(value) is dtype else self.call("astype", value, dtype)
        others = [size for d, size in enumerate(view.shape) if d not in self.axes]
        if self._is_one_mask() and prod(value.shape) == 1:  # which needs no count of the mask
            mask = self._shaped(self.arrays[0], *self.arrays[0].shape, *[1] * len(others))
            self.update(view, "masked_fill", mask, self._shaped(value))
            return
        indices, d = self._coordinates(), self.first
        shape = self.call("broadcast_tensors", indices)[0].shape
        value = self._fitted(value, (*others[:d], *shape, *others[d:]))
        value = self.call("movedim", value, [*range(d, d + len(shape))], [*range(len(shape))])
        self.update(view, "index_put", indices, value)

    def _item(self, item: Any) -> Any:
        if not _is_array(item):
            return item
        if isinstance(item, int | np.integer) and type(item) is not bool:
            return operator.index(item)
        if isinstance(item, list | tuple | range) and not len(item):
            return self.tensor(item, dtypes.int64)
        if hasattr(type(item), "__dlpack__") or isinstance(item, (*NUMBERS, list, tuple, range)):
            if not dtype_of(item := self.tensor(item)).inexact:
                return self.from_uint8(item) if dtype_of(item) is dtypes.uint8 else item
        elif hasattr(item, "__index__"):
            return operator.index(item)
        found = getattr(item, "dtype", type(item).__name__)
        raise self.error(
            OutOfRangeError, f"index by ints, slices, None, ..., integers or masks, not by {found}"
        )

    def _parse(self, items: list[Any]) -> None:
        shape, basic = self.x.shape, self.basic
        widths = [x.ndim if _is_mask(x) else int(x is not None and x is not ...) for x in items]
        if (spare := len(shape) - sum(widths)) < 0 or sum(item is ... for item in items) > 1:
            raise self.error(OutOfRangeError, f"too many indices for the shape {(*shape,)}")
        parts: list[Any]
        d = made = 0  # axes read, and axes of the view
        for item, width in zip(items, widths):
            if item is ...:
                parts, width = [WHOLE] * spare, spare
            elif is_int(item) and not -shape[d] <= item < shape[d]:
                raise self.error(OutOfRangeError, f"the index {item} is out of range({shape[d]})")
            elif type(item) is slice and item.step is not None and item.step == 0:
                raise self.error(ArgumentValueError, "a slice's step cannot be zero")
            elif not _is_array(item):
                parts = [item]
            else:
                item = self._mask_on(item, shape[d : d + width]) if _is_mask(item) else item
                parts = [WHOLE] * width or [None]  # a 0-d mask keeps a new axis, or drops it
                self.arrays.append(item if width else self._shaped(item, 1))
                self.axes += range(made, made + len(parts))
            basic += parts
            d, made = d + width, made + (0 if is_int(item) else len(parts))
        basic += [WHOLE] * (len(shape) - d)

    def _mask_on(self, mask: Any, shape: Sequence[int]) -> Any:
        if mask.shape == shape:
            return mask
        if any(size != 0 and size != own for size, own in zip(mask.shape, shape)):
            raise self.error(OutOfRangeError, f"a mask of shape {mask.shape} is on axes of {shape}")
        return self.call("zeros", shape, dtype=dtypes.bool_, device=self.x.device)

    def _is_one_mask(self) -> bool:
        return len(self.arrays) == 1 and _is_mask(self.arrays[0])

    def _coordinates(self) -> list[Any]:
        """One tensor of indices for each addressed axis."""
        return [
            index
            for array in self.arrays
            for index in (
                self.call("nonzero", array, as_tuple=True) if _is_mask(array) else [array]
            )
        ]

    def _moved(self, view: Any, first: int) -> Any:
        places = [*range(first, first + len(self.axes))]
        return view if places == self.axes else self.call("movedim", view, self.axes, places)

    def _shaped(self, x: Any, *shape: int) -> Any:
        same = x.ndim == len(shape) and x.shape == shape
        return x if same else self.call("reshape", x, shape)

    def _fitted(self, value: Any, shape: Sequence[int]) -> Any:
        extra = max(value.ndim - len(shape), 0)
        pairs = zip(reversed(value.shape), [*reversed(shape), *[1] * extra])
        if any(size != 1 and size != room for size, room in pairs):
            message = f"a value of shape {(*value.shape,)} does not broadcast to {(*shape,)}"
            raise self.error(ArgumentValueError, message)
        value = self._shaped(value, *value.shape[extra:])
        return value if value.shape == (*shape,) else self.call("broadcast_to", value, shape)
