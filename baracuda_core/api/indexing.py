"""`x[index]` in a fused function, as views and gathers. `x` is a traced tensor."""

from typing import Any

import numpy as np

from baracuda_core.api.users_line import users_line
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError, OutOfRangeError
from baracuda_core.catalog.signature import is_symbolic


def _is_int(item: Any) -> bool:
    return (isinstance(item, int | np.integer) and type(item) is not bool) or is_symbolic(item)


def _is_array(item: Any) -> bool:
    return not (_is_int(item) or item is None or item is ... or isinstance(item, slice))


def indexed(x: Any, index: Any) -> Any:
    """By ints, slices, None and ..., and by tensors of indices on neighbouring axes."""
    items = list(index) if type(index) is tuple else [index]
    spare = x.ndim - sum(item is not None and item is not ... for item in items)
    if spare < 0 or sum(item is ... for item in items) > 1:
        raise OutOfRangeError(f"{users_line()}: too many indices for the shape {x.shape}")
    items, d = _with_arrays_joined(items), 0
    for item in items:
        if item is ...:
            d += spare
        elif item is None:
            x, d = x.apply("unsqueeze", x, d), d + 1
        elif isinstance(item, slice):
            x, d = _sliced(x, d, item), d + 1
        elif isinstance(item, list):
            x, d = _gathered(x, d, item)
        else:
            x = _selected(x, d, item)
    return x


def _with_arrays_joined(items: list[Any]) -> list[Any]:
    """The tensors, and the ints among them, become one list. Were they apart, NumPy and PyTorch
    would disagree on where their axes go."""
    if not any(map(_is_array, items)):
        return items
    places = [i for i, item in enumerate(items) if _is_array(item) or _is_int(item)]
    first, last = places[0], places[-1] + 1
    if len(places) != last - first or any(isinstance(i, bool | list | tuple) for i in items):
        raise ArgumentTypeError(
            f"{users_line()}: index by ints, slices and tensors, with no slice between a tensor "
            "and another tensor or an int"
        )
    return [*items[:first], items[first:last], *items[last:]]


def _selected(x: Any, d: int, position: int) -> Any:
    if not -x.shape[d] <= position < x.shape[d]:
        raise OutOfRangeError(f"{users_line()}: the index {position} is out of range")
    if x.trace.functions.is_scalar(x):
        return x.trace.functions.element(x, d, position)
    return x.apply("squeeze", x.apply("narrow", x, d, position, 1), d)


def _sliced(x: Any, d: int, item: slice) -> Any:
    size = x.shape[d]
    start, stop, step = (
        n if n is None or is_symbolic(n) else int(n) for n in (item.start, item.stop, item.step)
    )
    if step == 0:
        raise ArgumentValueError(f"{users_line()}: a slice's step cannot be zero")
    if step is not None and step < 0:
        start, stop = (None if n is None else -1 - n for n in (start, stop))
        return _sliced(x.apply("flip", x, (d,)), d, slice(start, stop, -step))
    start, stop = _clipped(start, 0, size), _clipped(stop, size, size)
    if step is None or step == 1 or stop <= start:
        whole = item.start is None and item.stop is None
        return x if whole else x.apply("narrow", x, d, start, max(stop - start, 0))
    # Every step-th element is one column of a matrix.
    column, rows = start % step, (stop - start + step - 1) // step
    if (short := start - column + rows * step - size) > 0:
        x = x.apply("pad", x, (0, 0) * (x.ndim - 1 - d) + (0, short))
    x = x.apply("narrow", x, d, start - column, rows * step)
    return _selected(x.reshape(*x.shape[:d], rows, step, *x.shape[d + 1 :]), d + 1, column)


def _clipped(end: Any, default: int, size: int) -> Any:
    return default if end is None else max(end + size, 0) if end < 0 else min(end, size)


def _gathered(x: Any, d: int, items: list[Any]) -> tuple[Any, int]:
    """And the axis that follows the new ones."""
    for k in reversed([k for k, item in enumerate(items) if _is_int(item)]):
        x = _selected(x, d + k, items[k])
    arrays = [x.trace.traced(item) for item in items if not _is_int(item)]
    if any(indices.value.dtype.kind != "int" for indices in arrays):
        raise ArgumentTypeError(f"{users_line()}: indices must be integers; for a mask, use where")
    if any(map(x.trace.functions.is_scalar, (x, *arrays))):
        for indices in arrays:
            x = x.trace.functions.element(x, d, indices)
        return x, d
    flat, count = _from_start(arrays[0], x.shape[d]), x.shape[d]
    for indices, size in zip(arrays[1:], x.shape[d + 1 :]):
        indices, count = _from_start(indices, size), count * size
        # A bad index must not land in the next row.
        inside = (indices >= 0) & (indices < size)
        flat = x.apply("where", inside, flat.to("int64") * size + indices, -1)
    before, after = x.shape[:d], x.shape[d + len(arrays) :]
    x = x.reshape(*before, count, *after) if len(arrays) > 1 else x
    taken = x.apply("index_select", x, d, flat.reshape(flat.value.size))
    return taken.reshape(*before, *flat.shape, *after), d + flat.ndim


def _from_start(indices: Any, size: int) -> Any:
    indices = indices if indices.value.dtype.itemsize >= 4 else indices.to("int32")
    return indices.apply("where", indices < 0, indices + size, indices)
