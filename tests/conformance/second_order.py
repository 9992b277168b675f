"""Second derivatives against the reference's, or against differences of its first."""

import jax
import numpy as np
import torch

from conformance import samples
from conformance.check import _run_reference, _upcast, with_key
from conformance.runners import _from_numpy, _numpy, is_inexact, moved
from conformance.transformed import Subject

_STEP = 1e-6
# As a share of the largest element. Differences in float64 keep about half the digits.
_TOLERANCE = {8: 1e-6, 4: 2e-4, 2: 5e-2}


def _inner(xs, ys):
    return sum((x.conj() * y).real.sum() for x, y in zip(xs, ys))


class Curvature:
    """With s = <vjp(x, c), v>: ds/dx is a Hessian's product with v, and ds/dc the Jacobian's."""

    def __init__(self, op, sample):
        torch.manual_seed(0)
        self.op, self.sample = op, with_key(op, sample)
        self.subject = subject = Subject(op, self.sample)
        self.x = [subject.tensors[i] for i in subject.sources]
        self.v = [samples.random_tensor(x.dtype, x.shape) for x in self.x]
        if op.name.startswith(("linalg_cholesky", "linalg_eigh")) or "hermitian" in sample.kwargs:
            self.v = [v + v.mH if v.ndim > 1 else v for v in self.v]
        with torch.no_grad():
            ys = self.ours("cpu")(*self.x)
        self.dtype = min((t.dtype.to_real() for t in (*self.x, *ys)), key=lambda d: d.itemsize)
        exact = self._reference(*(_upcast(x).requires_grad_() for x in self.x))
        # Only where the reference has a derivative, and a value.
        self.live = [y.isfinite() & y.requires_grad for y in exact]
        self.c = [samples.random_tensor(y.dtype, y.shape) * on for y, on in zip(ys, self.live)]

    def _unique(self, outputs):
        if canonical := self.op.entry.canonical:
            named = samples.named_arguments(self.op, self.sample)
            outputs = samples.imported(canonical)(outputs, named)
        return [y for y in outputs if is_inexact(y)]

    def ours(self, device):
        subject = Subject(self.op, self.sample, device)

        def function(*tensors):
            return self._unique([y.cpu() for y in subject.in_torch(*tensors)[0]]), []

        return subject.of_sources(function, [moved(t, device) for t in subject.tensors])[0]

    def _reference(self, *sources):
        widen = _upcast if self.op.entry.upcast else torch.clone
        new = {id(old): source for old, source in zip(self.x, sources)}
        sample = self.sample.map(lambda t: new[id(t)] if id(t) in new else widen(t))
        return self._unique(_run_reference(self.op, sample))

    def _first(self, function, x, c, create_graph):
        x = [t.detach().requires_grad_() for t in x]
        c = [t.detach().requires_grad_() for t in c]
        ys = function(*x)
        total = _inner(c, ys)
        if not total.requires_grad:
            return x, c, ys, [torch.zeros_like(t) for t in x]
        return (
            x,
            c,
            ys,
            torch.autograd.grad(total, x, create_graph=create_graph, materialize_grads=True),
        )

    def by_autograd(self, function, x, c, v):
        x, c, _, grads = self._first(function, x, c, True)
        if not (total := _inner(v, grads)).requires_grad:
            return [torch.zeros_like(t) for t in (*x, *c)]
        return torch.autograd.grad(total, [*x, *c], materialize_grads=True)

    def expected(self):
        x, c, v = ([_upcast(t) for t in ts] for ts in (self.x, self.c, self.v))
        try:
            return self.by_autograd(self._reference, x, c, v)
        except (RuntimeError, NotImplementedError):
            pass

        def at(steps):
            moved = [a + steps * _STEP * b for a, b in zip(x, v)]
            _, _, ys, grads = self._first(self._reference, moved, c, False)
            return [t.detach() for t in (*grads, *ys)]

        points = zip(*map(at, (1, -1, 2, -2)))
        return [(8 * (p - q) - (r - s)) / (12 * _STEP) for p, q, r, s in points]

    def compare(self, found, first=0):
        for i, (actual, exact) in enumerate(
            zip(found, self.expected()[first:], strict=True), first
        ):
            # Where the reference meets 0 * inf, any value will do.
            finite = exact.isfinite() & ([True] * len(self.x) + self.live)[i]
            actual, exact = (_upcast(t.detach().cpu())[finite] for t in (actual, exact))
            scale = max(exact.abs().tolist(), default=0) + 1
            torch.testing.assert_close(
                actual,
                exact,
                rtol=0,
                atol=_TOLERANCE[self.dtype.itemsize] * scale,
                check_dtype=False,
                msg=lambda text, i=i: f"{self.op.name} on {self.sample}, part {i}: {text}",
            )

    def check_torch(self, device):
        x, v = (tuple(moved(t.contiguous(), device) for t in ts) for ts in (self.x, self.v))
        self.compare(self.by_autograd(self.ours(device), x, self.c, v))
        self.compare(torch.func.jvp(self.ours(device), x, v)[1], len(x))

    def check_jax(self, device):
        """Forward over reverse, as jax.hessian is."""
        subject = self.subject

        def both(arrays, c, v):
            function, *x = subject.of_sources(subject.in_jax, arrays)

            def first(*x):
                ys, back = jax.vjp(function, *x)
                return [*(g.conj() for g in back([t.conj() for t in c])), *ys]

            return jax.jvp(first, x, v)[1]

        target = jax.devices("cpu" if device == "cpu" else "gpu")[0]
        with jax.enable_x64(True), jax.default_device(target):
            found = jax.jit(both)(*([*map(_numpy, ts)] for ts in (subject.tensors, self.c, self.v)))
        found = [_from_numpy(np.asarray(array)) for array in found]
        if self.op.name.startswith("linalg_cholesky"):
            # PyTorch's complex gradient, and so ours, has a skew-Hermitian part that no Hermitian
            # change of A sees. Its derivative depends on the order of the two modes.
            error = found[0] - self.expected()[0]
            found[0] = found[0] - (error - error.mH) / 2 * error.is_complex()
        self.compare(found)
