"""einsum, and the contraction under it.

A contraction's result may repeat a label, to fill a diagonal, and may have labels that no operand
has, to repeat itself. With those, its gradient is another contraction.
"""

from collections.abc import Sequence
from itertools import chain
from math import prod
from typing import Any, NamedTuple

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.base import geometry
from baracuda_core.base.dtypes import DType
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Sku
from baracuda_core.families import checks
from baracuda_core.families.gemm.planner import gemm_by
from baracuda_core.families.gemm.subscripts import Labels, read
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.formulas import elementwise, reduce

_MOST_INTERMEDIATE_BYTES = 1 << 28


class _Term(NamedTuple):
    """A tensor whose axes have distinct labels, and none of length 1."""

    ref: Ref
    labels: Labels

    @staticmethod
    def of(ref: Ref, labels: Labels) -> "_Term":
        sizes = {label: size for label, size in zip(labels, ref.shape) if size != 1}
        strides = [sum(s for n, s in zip(labels, ref.strides) if n == label) for label in sizes]
        return _Term(ref.view([*sizes.values()], strides), tuple(sizes))

    def size(self, label: int) -> int:
        return self.ref.shape[self.labels.index(label)]

    def among(self, labels: Sequence[int]) -> list[int]:
        """Its own, in memory order, since that order is the one that merges without a copy."""
        order = geometry.memory_order(self.ref.shape, self.ref.strides)
        return [self.labels[d] for d in order if self.labels[d] in labels]

    def along(self, labels: Sequence[int]) -> Ref:
        """With an axis for each of `labels`, of length 1 where it has none."""
        axes = dict(zip(self.labels, zip(self.ref.shape, self.ref.strides)))
        layout = [axes.get(label, (1, 0)) for label in labels]
        return self.ref.view([size for size, _ in layout], [stride for _, stride in layout])

    def merged(self, *groups: Sequence[int]) -> Ref:
        sizes = (prod(map(self.size, group)) for group in groups)
        return self.along([*chain(*groups)]).reshape(*sizes)

    def narrow(self, label: int, start: int, length: int) -> "_Term":
        if label not in self.labels:
            return self
        return _Term.of(self.ref.narrow(self.labels.index(label), start, length), self.labels)

    def summed_to(self, p: Builder, kept: Sequence[int]) -> "_Term":
        if not (dims := [d for d, label in enumerate(self.labels) if label not in kept]):
            return self
        labels = tuple(label for label in self.labels if label in kept)
        total = p.empty([*map(self.size, labels)], self.ref.dtype)
        reduce(p, SUM, "x", dims, total, x=self.ref)
        return _Term(total, labels)


def _multiplied(
    p: Builder, a: _Term, b: _Term, kept: Sequence[int], target: _Term | None, sku: Sku
) -> _Term:
    """The product of two terms over `kept`. It is `target` itself where that can be written."""
    a, b = a.summed_to(p, [*kept, *b.labels]), b.summed_to(p, [*kept, *a.labels])
    shared = (a if a.ref.size >= b.ref.size else b).among([n for n in a.labels if n in b.labels])
    batch, inner = [n for n in shared if n in kept], [n for n in shared if n not in kept]
    left, right = (x.among([n for n in x.labels if n not in shared]) for x in (a, b))
    labels = (*batch, *left, *right)
    shape = tuple((a if n in a.labels else b).size(n) for n in labels)
    dtype = (target or a).ref.dtype
    if target and set(target.labels) != set(labels):
        target = None
    if not inner:
        result = target or _Term(p.empty(shape, dtype), labels)
        factors = {"a": a.along(result.labels), "b": b.along(result.labels)}
        elementwise(p, "a * b", result.ref, dtype.wide, **factors)
        return result
    x, y = a.merged(batch, left, inner), b.merged(batch, inner, right)
    merged = (*x.shape[:2], y.shape[2])
    if not target or not geometry.reshaped_strides(shape, target.along(labels).strides, merged):
        target = _Term(p.empty(shape, dtype), labels)
    gemm_by(p, sku, target.merged(batch, left, right), x, y)
    return target


def _order(terms: Sequence[_Term], result: Labels) -> list[tuple[int, ...]]:
    """Positions to multiply next, in a list that loses them and gains their product at its end."""
    if len(terms) < 3:
        return [tuple(range(len(terms)))]
    from opt_einsum import contract_path, get_symbol

    *left, right = ("".join(map(get_symbol, x)) for x in (*(t.labels for t in terms), result))
    shapes = (term.ref.shape for term in terms)
    return list(contract_path(f"{','.join(left)}->{right}", *shapes, shapes=True)[0])


def _oversized(terms: Sequence[_Term], target: _Term, order: list[tuple[int, ...]]) -> int | None:
    """The longest of the target's labels in an intermediate that dwarfs the tensors given."""
    sizes = {label: term.size(label) for term in terms for label in term.labels}
    most = _MOST_INTERMEDIATE_BYTES // target.ref.dtype.itemsize
    most = max(most, *(term.ref.size for term in (target, *terms)))
    pending = [set(term.labels) for term in terms]
    for positions in order:
        met = set[int]().union(*(pending.pop(i) for i in sorted(positions, reverse=True)))
        pending.append(made := met & set(target.labels).union(*pending))
        if prod(sizes[n] for n in made) > most and (own := made & set(target.labels)):
            return max(own, key=lambda label: sizes[label])
    return None


def _contract(p: Builder, sku: Sku, target: _Term, terms: list[_Term]) -> None:
    result = tuple(n for n in target.labels if any(n in term.labels for term in terms))
    order = _order(terms, result)
    if (label := _oversized(terms, target, order)) is not None:
        size = target.size(label)
        for half in (0, size // 2), (size // 2, size - size // 2):
            with p.scratch():
                _contract(
                    p, sku, target.narrow(label, *half), [x.narrow(label, *half) for x in terms]
                )
        return
    for positions in order:
        product, *factors = [terms.pop(i) for i in sorted(positions, reverse=True)][::-1]
        while factors:
            factor = factors.pop()
            kept = [*result, *chain(*(term.labels for term in (*terms, *factors)))]
            last = None if terms or factors else target
            product = _multiplied(p, product, factor, kept, last, sku)
        terms.append(product)
    if terms[0] is not target:
        p.copy(target.ref, terms[0].summed_to(p, result).along(target.labels))


def plan_contraction(
    p: Builder,
    sku: Sku,
    operands: list[Ref],
    labels: tuple[Labels, ...],
    output: Ref,
    ieee: bool = False,
) -> None:
    """`labels` has an entry for each operand, and then the result's."""
    if ieee and sku.entry.math == "tf32":
        raise Refused("the call asks for the highest precision")
    target, is_zero = _Term.of(output, labels[-1]), not all(operand.size for operand in operands)
    if is_zero or target.ref.size < output.size:
        p.clear(output)
    if not is_zero:
        _contract(p, sku, target, [*map(_Term.of, operands, labels)])


def infer_contraction(
    operands: list[Spec], labels: tuple[Labels, ...], shape: Shape, dtype: DType | None = None
) -> Spec:
    """The result of two operands lies as their product does: batch, left, right."""
    order = list(range(len(shape)))
    if len(operands) == 2 and any(n in labels[1] and n not in labels[2] for n in labels[0]):
        order.sort(key=lambda d: (labels[2][d] not in labels[0], labels[2][d] not in labels[1]))
    return Spec(shape, dtype or operands[0].dtype, geometry.strides_in_order(shape, order))


def keeps(wanted: Sequence[bool]) -> list[int]:
    """An operand's gradient reads all the others."""
    count = sum(wanted)
    return [i for i, own in enumerate(wanted) if count > own]


def contraction_gradient(
    ops: Ops,
    wanted: Sequence[bool],
    grad: Value,
    operands: list[Value],
    labels: tuple[Labels, ...],
    ieee: bool = False,
) -> list[Any]:
    grad = grad.to(operands[0].dtype)

    def of(i: int) -> Any:
        others = [x.conj() for x in (*operands[:i], *operands[i + 1 :])]
        order = *labels[:i], *labels[i + 1 :], labels[i]
        return ops.contract([*others, grad], order, operands[i].shape, ieee=ieee)

    return [of(i) if on else None for i, on in enumerate(wanted)]


def _labels_and_shape(equation: str, operands: Sequence[Spec]) -> tuple[tuple[Labels, ...], Shape]:
    given, result, sizes = read(equation, [operand.shape for operand in operands])
    return (*given, result), tuple(sizes[label] for label in result)


def infer(equation: str, operands: list[Spec]) -> Spec:
    checks.dtype(operands[0].dtype, **{f"operands[{i}]": x for i, x in enumerate(operands)})
    return infer_contraction(operands, *_labels_and_shape(equation, operands))


def plan(p: Builder, sku: Sku, equation: str, operands: list[Ref], output: Ref) -> None:
    plan_contraction(p, sku, operands, _labels_and_shape(equation, operands)[0], output)


def gradient(
    ops: Ops, wanted: Sequence[bool], grad: Value, equation: str, operands: list[Value]
) -> list[Any]:
    labels = _labels_and_shape(equation, operands)[0]
    return contraction_gradient(ops, wanted, grad, operands, labels)
