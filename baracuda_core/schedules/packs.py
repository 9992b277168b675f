"""How wide a pack a loop's operands allow along axis 0. `steps` holds each one's strides."""

from collections.abc import Iterable, Sequence

from baracuda_core.backends import layout
from baracuda_core.ir.operands import Constant, Input, Operand, access

Steps = Sequence[Sequence[int]]
LINE_THREADS = 8  # whose 16-byte packs cover a 128-byte line


def uniform_numbers(operands: Sequence[Operand], same: Iterable[bool]) -> tuple[bool, ...]:
    """Of those that are the `same` along an axis, the plain numbers: a table's lookup may fault."""
    return tuple(alike and type(o) in (Input, Constant) for o, alike in zip(operands, same))


def aligned_packs(limit: int, length: int, operands: Sequence[Operand], steps: Steps) -> int:
    vec = layout.aligned_width(limit, length)
    for operand, strides in zip(operands, steps):
        if operand.itemsize and strides[0] == 1:
            vec = layout.aligned_width(vec, operand.align, *strides[1:])
        elif operand.itemsize and strides[0]:
            vec = 1  # neighbouring threads should then read neighbouring elements
    return vec


def ragged_accesses(
    operands: Sequence[Operand], steps: Steps, lead: Sequence[int], vec: int
) -> list[str] | None:
    """How each operand is read if rows are cut where the aligned packs of the strides `lead` lie.

    None unless all that stream lie alike. A vector that the rows share is read singly, from cache.
    """
    accesses = []
    for operand, strides in zip(operands, steps):
        alike = operand.align % vec == 0 and not any((a - b) % vec for a, b in zip(strides, lead))
        if not (operand.itemsize and strides[0]) or (alike and strides[0] == 1):
            accesses.append(access(strides[0]))
        elif type(operand) is Input and not all(strides[1:]):
            accesses.append("kStrided")
        else:
            return None
    return accesses
