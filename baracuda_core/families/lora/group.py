"""Plans the projections that share an input, forward and backward.

With latent = scale * x @ a.T, an adapter is more depth of its weight's product: [x, latent] times
[weight, b].T. So is its share of x's gradient: [grad, grad_latent] times [weight; a].
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import DType, float64
from baracuda_core.families.gemm.products import rows
from baracuda_core.families.gemm.sums import Term, sum_of_products
from baracuda_core.families.lora.padded_sums import PaddedSum, padded_sums
from baracuda_core.families.lora.projection import Projection, latent_spec
from baracuda_core.families.lora.thin import Share, Side, Thin, thin_products
from baracuda_core.schedules.alignment import has_whole_packs

# Beyond these rows, writing a quantised weight out costs less than the passes that add its adapter.
_MOST_PACKED_ROWS = 512

Targets = Mapping[int, Ref]  # the gradients that are wanted, by the id of their tensors


class _Group:
    """`copies` must be made before any other step. They round the adapters and pad their ranks."""

    def __init__(self, p: Builder, projections: Sequence[Projection], latent: Ref) -> None:
        self.p, self.projections, self.latent = p, projections, latent
        self.dtype: DType = latent.dtype
        self.starts = [*accumulate((each.width for each in projections), initial=0)]
        self.adapted = [i for i, each in enumerate(projections) if each.a]
        self.drops = any(each.key and each.a for each in projections)
        self.copies: list[PaddedSum] = []

    def _own(self, joined: Ref, i: int) -> Ref:
        """Adapter i's columns."""
        return joined.narrow(1, self.starts[i], self.projections[i].width)

    def _joined_a(self, target: Ref) -> Ref:
        """Fills (inputs, width)."""
        for i in self.adapted:
            own, a = self._own(target, i), self.projections[i].a.unsqueeze(0)
            by_rank = target.strides[1] == 1  # threads follow the target's last axis
            self.copies.append(PaddedSum(own, a.mT) if by_rank else PaddedSum(own.mT, a))
        return target

    def _padded_b(self, i: int, width: int, first: int = 0) -> Ref:
        each = self.projections[i]
        b: Ref = each.b or self.p.empty((each.weight.shape[0], 0), self.dtype)
        if b.dtype is self.dtype and b.shape[1] == width and has_whole_packs(b):
            return b
        padded = self.p.empty((b.shape[0], width), self.dtype)
        self.copies.append(PaddedSum(padded, b.unsqueeze(0), first))
        return padded

    def _dense(self, i: int) -> Ref:
        """A quantised weight is written to workspace, and so never outlives its pass."""
        weight: Ref = self.projections[i].weight.dense(self.p.ops, self.dtype)
        return weight

    def _of_inputs(self) -> list[tuple[Projection, list[int]]]:
        """The adapters that read the same input, each time with the first of them."""
        sets = [[i] for i in self.adapted] if self.drops else [self.adapted]
        return [(self.projections[some[0]], some) for some in sets if some]


class Forward(_Group):
    def __init__(
        self,
        p: Builder,
        projections: Sequence[Projection],
        x: Ref,
        latent: Ref | None,
        together: bool = False,
    ) -> None:
        """`x` has the rows and the dtype of the input. If the products run `together`, each b is
        padded with zeros to take the whole latent."""
        count, width = latent_spec(x, projections).shape
        super().__init__(p, projections, latent or p.empty((count, width), x.dtype))
        inputs = projections[0].weight.shape[1]
        few = count <= _MOST_PACKED_ROWS or p.prefer.batch_invariant or p.on_host
        self._packed = [
            x.weight.is_packed and few and self.dtype is not float64 for x in projections
        ]
        self.together = together and not any(self._packed)
        self._a = self._joined_a(p.empty((inputs, width), self.dtype))
        self._b = [
            self._padded_b(i, *((width, self.starts[i]) if self.together else (each.width,)))
            for i, each in enumerate(projections)
        ]

    def find_latent(self, x: Ref) -> None:
        with self.p.scratch():
            thin_products(self.p, [self._latent_job(x, *group) for group in self._of_inputs()])

    def _latent_job(self, x: Ref, first: Projection, some: Sequence[int]) -> Thin:
        start, end = self.starts[some[0]], self.starts[some[-1] + 1]
        shares = [
            Share(self._own(self.latent, i), self.starts[i] - start, self.projections[i].scale)
            for i in some
        ]
        factor = self._a.narrow(1, start, end - start)
        return Thin(first.dropped(self.p.ops, x), right=Side(factor, shares))

    def terms(self, x: Ref) -> list[Term]:
        """Of all the products, if they run `together`."""
        weights = [self._dense(i) for i in range(len(self.projections))]
        return [(x, weights), *[(self.latent, self._b)] * bool(self.latent.size)]

    def project(
        self, i: int, x: Ref, output: Ref, bias: Ref | None = None, addend: Ref | None = None
    ) -> None:
        p, each = self.p, self.projections[i]
        with p.scratch():
            terms: list[Term] = [(self._own(self.latent, i), [self._b[i]])] * bool(each.width)
            if self._packed[i]:
                product = each.weight.packed_product(p.ops, x)
                addend = product + addend if addend else product
            else:
                terms.insert(0, (x, [self._dense(i)]))
            sum_of_products(p, output, terms, bias, addend)


class Backward(_Group):
    def __init__(
        self,
        p: Builder,
        projections: Sequence[Projection],
        latent: Ref,
        targets: Targets,
        passes_back: bool,
    ) -> None:
        """It `passes_back` if the input's gradient is wanted."""
        super().__init__(p, projections, latent)
        self._targets, inputs = targets, projections[0].weight.shape[1]
        self._grad_latent = p.empty(latent.shape, self.dtype)
        self._b = {}
        if passes_back or any(id(each.a) in targets for each in projections):
            self._b = {i: self._padded_b(i, projections[i].width) for i in self.adapted}
        if passes_back:
            self._a = self._joined_a(p.empty((latent.shape[1], inputs), self.dtype).mT)

    @property
    def reads_input(self) -> bool:
        tensors = (x for each in self.projections for x in (each.a, each.weight.tensors[0]))
        return any(id(x) in self._targets for x in tensors)

    def passes_over_grads(self, grads: Sequence[Ref]) -> list[Thin]:
        """They find the gradients of the latent and of each b, and must run first."""
        jobs = []
        for i in self.adapted:
            each, b = self.projections[i], self._b.get(i)
            share = Share(self._own(self._grad_latent, i), 0, each.scale)
            target = self._targets.get(id(each.b))
            left = Side(self._own(self.latent, i), [Share(target)]) if target else None
            jobs.append(Thin(grads[i], Side(b, [share]) if b else None, left))
        return jobs

    def passes_over_input(self, x: Ref) -> list[Thin]:
        """They find the gradient of each a."""
        jobs = []
        for first, some in self._of_inputs():
            start, end = self.starts[some[0]], self.starts[some[-1] + 1]
            targets = {i: self._targets.get(id(self.projections[i].a)) for i in some}
            if shares := [Share(t.mT, self.starts[i] - start) for i, t in targets.items() if t]:
                factor = self._grad_latent.narrow(1, start, end - start)
                jobs.append(Thin(first.dropped(self.p.ops, x), left=Side(factor, shares)))
        return jobs

    def find_weight_gradients(self, x: Ref, grads: Sequence[Ref]) -> None:
        for each, grad in zip(self.projections, grads):
            if target := self._targets.get(id(each.weight.tensors[0])):
                self.p.ops.matmul(grad.mT, x, out=target)

    def input_terms(self, grads: Sequence[Ref]) -> tuple[list[Term], Ref | None]:
        """The input's gradient is their sum, plus an addend where the adapters drop inputs."""
        terms: list[Term] = [(grad, [self._dense(i).mT]) for i, grad in enumerate(grads)]
        if not self.drops:
            return terms + [(self._grad_latent, [self._a])] * bool(self.latent.size), None
        ops, shares = self.p.ops, []
        for i in self.adapted:
            share = ops.linear(self._own(self._grad_latent, i), self._own(self._a, i))
            shares.append(self.projections[i].dropped(ops, share, out=share))
        for share in shares[1:]:
            ops.add(shares[0], share, out=shares[0])
        return terms, shares[0]

    def finish(self, x: Ref, grads: Sequence[Ref], grad_x: Ref | None) -> None:
        """All that follows `passes_over_grads`."""
        with self.p.scratch():
            thin_products(self.p, self.passes_over_input(x))
            self.find_weight_gradients(x, grads)
        if grad_x:
            terms, addend = self.input_terms(grads)
            sum_of_products(self.p, grad_x, terms, None, addend)


def project_all(
    p: Builder,
    projections: Sequence[Projection],
    x: Ref,
    biases: Sequence[Ref | None],
    outputs: Sequence[Ref],
    latent: Ref | None,
) -> None:
    group = Forward(p, projections, x, latent and rows(latent))
    padded_sums(p, group.copies)
    group.find_latent(x)
    for i, (output, bias) in enumerate(zip(outputs, biases)):
        group.project(i, x, output, bias)


def pass_all_back(
    p: Builder,
    projections: Sequence[Projection],
    x: Ref,
    grads: Sequence[Ref],
    latent: Ref,
    targets: Targets,
) -> None:
    grad_x = targets.get(id(x))
    group = Backward(p, projections, rows(latent), targets, bool(grad_x))
    padded_sums(p, group.copies)
    thin_products(p, group.passes_over_grads(grads))
    group.finish(rows(x), grads, grad_x and rows(grad_x))
