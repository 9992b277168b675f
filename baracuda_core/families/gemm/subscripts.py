"""Reading einsum's equation."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from baracuda_core.base.errors import ArgumentValueError, require
from baracuda_core.base.geometry import Shape

Labels = tuple[int, ...]  # one for each axis of a tensor


class Subscripts(NamedTuple):
    """Axes with one label have one size: an axis that is broadcast has a label of its own."""

    operands: tuple[Labels, ...]
    result: Labels
    sizes: dict[int, int]


def _names(term: str, ellipsis_rank: int) -> list[str]:
    """The axes under an ellipsis are named by their distance from its end, since they broadcast."""
    before, dots, after = term.partition("...")
    return [*before, *(f"...[{-d}]" for d in range(ellipsis_rank if dots else 0, 0, -1)), *after]


def read(equation: str, shapes: Sequence[Shape]) -> Subscripts:
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms, said = left.split(","), f"'equation' is {equation!r}"
    for term in (*terms, right):
        valid = re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", term)
        require(valid, f"{said}; {term!r} may hold only letters and one '...'")
    require(len(terms) == len(shapes), f"{said}, for {len(terms)} operands and not {len(shapes)}")

    spans = [len(shape) - len(term.replace("...", "")) for term, shape in zip(terms, shapes)]
    for term, shape, span in zip(terms, shapes, spans):
        if span < 0 or (span and "..." not in term):
            raise ArgumentValueError(f"{said}; {term!r} does not fit an operand of shape {shape}")
    named = [_names(term, span) for term, span in zip(terms, spans)]
    if not arrow:
        right = "..." + "".join(
            sorted(c for c, n in Counter(left).items() if n == 1 and c.isalpha())
        )
    result = _names(right, max(spans))

    sizes: dict[str, int] = {}
    for names, shape in zip(named, shapes):
        for name, size in zip(names, shape):
            known = sizes.setdefault(name, size)
            if size != shape[names.index(name)] or (size != known and 1 not in (size, known)):
                raise ArgumentValueError(f"{said}; the 'operands' disagree on the size of {name}")
            sizes[name] = size if known == 1 else known
    for name in result:
        fine = name in sizes and result.count(name) == 1
        require(fine, f"{said}; the result's {name} must appear there once, and in an operand")

    labels = {name: label for label, name in enumerate(sizes)}
    by_label = dict(enumerate(sizes.values()))

    def label_of(name: str, size: int) -> int:
        if size == sizes[name]:
            return labels[name]
        by_label[len(by_label)] = 1
        return len(by_label) - 1

    operands = tuple(tuple(map(label_of, names, shape)) for names, shape in zip(named, shapes))
    return Subscripts(operands, tuple(labels[name] for name in result), by_label)
