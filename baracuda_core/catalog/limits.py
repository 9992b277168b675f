"""What an op file may ask for. docs/your-own-kernel.md states each of these."""

from collections.abc import Sequence
from math import prod
from typing import Any

from baracuda_core.base.errors import require

SOURCE_BYTES = 2**24
NAME_CHARACTERS = 128
PARAMETERS = 256
AXES = 32
SAMPLES = 256
EXPRESSION_NODES = 10_000
INTEGER_BITS = 1024  # the range of float64
LIST_ITEMS, LIST_DEPTH = 1024, 8
ELEMENTS = 2**48
SAMPLE_ELEMENTS, SAMPLE_THREADS = 2**28, 2**30


def extent(shape: Sequence[Any]) -> int:
    """The elements that strides span. An empty axis and a symbolic one count as one."""
    return prod(max(size, 1) for size in shape if isinstance(size, int))


def require_bits(bits: int) -> None:
    require(bits <= INTEGER_BITS, f"an integer may have up to {INTEGER_BITS} bits")


def require_items(count: int) -> None:
    require(count <= LIST_ITEMS, f"a list may have up to {LIST_ITEMS} items, with those inside it")


def require_small(value: Any) -> Any:
    """A list that holds another twice is short in memory, so every way to an item is counted."""
    if isinstance(value, int):
        require_bits(value.bit_length())
    level, count = [value], 0
    for _ in range(LIST_DEPTH + 1):
        lists = [found for found in level if isinstance(found, list | tuple)]
        if not lists:
            break
        require_items(count := count + sum(map(len, lists)))
        level = [item for found in lists for item in found]
    else:
        require(False, f"lists may nest {LIST_DEPTH} deep")
    return value
