"""Arithmetic on shapes and strides. Sizes may be symbolic, so none is hashed or made an int."""

from collections.abc import Sequence
from math import prod
from operator import index

from baracuda_core.base.errors import ArgumentValueError, OutOfRangeError

Shape = tuple[int, ...]


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def next_power_of_two(n: int) -> int:
    return 1 << max(n - 1, 0).bit_length()


def contiguous_strides(shape: Sequence[int]) -> Shape:
    strides = [1] * len(shape)
    for d in range(len(shape) - 1, 0, -1):
        size = shape[d]
        strides[d - 1] = strides[d] * ((size or 1) if type(size) is int else size)
    return tuple(strides)


def strides_in_order(shape: Shape, order: Sequence[int]) -> Shape:
    """Dense strides with the axes laid out in `order`, slowest first."""
    strides = [0] * len(shape)
    for d, stride in zip(order, contiguous_strides([shape[d] for d in order])):
        strides[d] = stride
    return tuple(strides)


def memory_order(shape: Shape, strides: Shape) -> list[int]:
    """The axes from slowest to fastest. Those that address nothing stay where they are."""
    moving = [d for d in range(len(shape)) if shape[d] != 1 and strides[d] != 0]
    order = list(range(len(shape)))
    for place, d in zip(moving, sorted(moving, key=lambda d: -abs(strides[d]))):
        order[place] = d
    return order


def overlaps_itself(shape: Shape, strides: Shape) -> bool:
    """False only where no two positions can share an address."""
    reach = 0
    for stride, size in sorted((abs(t), n) for n, t in zip(shape, strides) if n != 1):
        if stride <= reach:
            return 0 not in shape
        reach += stride * (size - 1)
    return False


def broadcast_shapes(**shapes: Shape) -> Shape:
    result: Shape = ()
    for name, shape in shapes.items():
        if not result or not shape or (len(shape) == len(result) and shape == result):
            result = result or shape
            continue
        rank = max(len(result), len(shape))
        pairs = list(zip((1,) * (rank - len(result)) + result, (1,) * (rank - len(shape)) + shape))
        if any(a != 1 and b != 1 and a != b for a, b in pairs):
            raise ArgumentValueError(
                f"'{name}' has shape {shape}, which does not broadcast with {result}; "
                "from the last axis on, sizes must be equal or 1"
            )
        result = tuple(b if a == 1 else a for a, b in pairs)
    return result


def broadcast_strides(shape: Shape, strides: Shape, target: Shape) -> Shape:
    if len(shape) == len(target) and shape == target:
        return strides
    return (0,) * (len(target) - len(shape)) + tuple(
        0 if size == 1 else stride for size, stride in zip(shape, strides)
    )


def reshaped_strides(shape: Shape, strides: Shape, target: Shape) -> Shape | None:
    """Strides that show the same elements as `target`, or None if that takes a copy."""
    if prod(shape) == 0:
        return contiguous_strides(target)
    runs: list[tuple[int, int]] = []  # (size, stride) of each evenly spaced run, fastest first
    for size, stride in zip(reversed(shape), reversed(strides)):
        if size == 1:
            continue
        if runs and stride == runs[-1][0] * runs[-1][1]:
            runs[-1] = runs[-1][0] * size, runs[-1][1]
        else:
            runs.append((size, stride))
    result, left, step = [], 1, 1
    for size in reversed(target):
        if size != 1 and left == 1:
            left, step = runs.pop(0)
        if left % size != 0:
            return None
        result.append(step)
        left, step = left // size, step * size
    return tuple(reversed(result))


def axis(dim: int, rank: int, name: str = "dim") -> int:
    """`dim` counted from 0. As in PyTorch, a 0-d tensor takes 0 and -1."""
    limit = max(rank, 1)
    if not -limit <= dim < limit:
        raise OutOfRangeError(f"'{name}' is {dim}; it must lie in [{-limit}, {limit - 1}]")
    return index(dim) % limit  # an axis is never left symbolic


def axes(dims: Sequence[int], rank: int, name: str = "dim") -> Shape:
    result = tuple(axis(dim, rank, name) for dim in dims)
    if len(set(result)) != len(result):
        raise ArgumentValueError(f"'{name}' is {tuple(dims)}; name each axis once")
    return result


def replaced(shape: Shape, dim: int, *sizes: int) -> Shape:
    """`shape` with entry `dim` replaced by `sizes`, of which there may be none."""
    return (*shape[:dim], *sizes, *shape[dim + 1 :])


def extent(shape: Shape, strides: Shape) -> tuple[int, int]:
    """The offsets of the lowest element, and of the end of the highest."""
    if 0 in shape:
        return 0, 0
    reaches = [stride * (size - 1) for size, stride in zip(shape, strides)]
    return sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0) + 1


def length_along(shape: Shape, axes: Sequence[int]) -> int:
    return prod(shape[d] for d in axes)
