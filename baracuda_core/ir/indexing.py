"""Where, in the loop that wrote a buffer, a strided read of that buffer lies.

The writer's strides are a mixed radix. A read is affine in the writer's coordinates if no digit of
its offsets ever carries, which may take splitting an axis of the reader in two.
"""

from functools import lru_cache

from baracuda_core.base.geometry import Shape

# For each axis of the writer: its coordinate at the reader's origin, and its step along each of the
# reader's axes.
Index = tuple[tuple[int, Shape], ...]


class SplitAxis(Exception):
    """Its arguments are an axis of the reader, and the length of the inner part."""


@lru_cache(maxsize=4096)
def locate(offset: int, strides: Shape, shape: Shape, sizes: Shape, radix: Shape) -> Index | None:
    """`offset`, `strides` and `shape` are the reader's; `sizes` and `radix` the writer's."""
    order = sorted((j for j, stride in enumerate(radix) if stride), key=lambda j: -radix[j])

    def digits(value: int) -> list[int] | None:
        found, rest = [0] * len(radix), abs(value)
        for j in order:
            found[j], rest = divmod(rest, radix[j])
        return None if rest else [-digit for digit in found] if value < 0 else found

    steps = []
    for axis, (stride, size) in enumerate(zip(strides, shape)):
        if (step := digits(stride if size > 1 else 0)) is None:
            return None
        for digit, length in zip(map(abs, step), sizes):
            inner = length // digit if digit and length % digit == 0 else 0
            if 1 < inner < size and size % inner == 0:
                raise SplitAxis(axis, inner)
        steps.append(step)
    if (origin := digits(offset)) is None:
        return None
    index = tuple((start, tuple(step[j] for step in steps)) for j, start in enumerate(origin))
    for (start, along), length in zip(index, sizes):
        reaches = [step * (size - 1) for step, size in zip(along, shape)]
        low, high = (start + sum(pick(r, 0) for r in reaches) for pick in (min, max))
        if low < 0 or high >= length:
            return None
    return index


@lru_cache(maxsize=4096)
def followed(index: Index, strides: Shape) -> tuple[int, Shape]:
    """The offset and the reader's strides of what the writer steps through by `strides`."""
    offset, found = 0, [0] * len(index[0][1])
    for (start, along), stride in zip(index, strides):
        if stride:
            offset += start * stride
            found = [total + step * stride for total, step in zip(found, along)]
    return offset, tuple(found)
