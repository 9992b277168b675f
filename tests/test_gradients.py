"""No gradient is lost. Each float argument of each op, a number given as a tensor included, has the
reference's gradient, or the backward pass raises an error that names the op and the argument.

JAX compiles each call, so without `--full` it skips the arguments that conformance gives it.
"""

from contextlib import suppress

import jax
import pytest
import torch
from torch.utils._pytree import tree_leaves

import baracuda_core as bc
from baracuda_core.planning.gradients import differentiable_inputs
from conformance import samples
from conformance.check import _run_reference, _upcast, with_key
from conformance.runners import _from_numpy, _numpy, flat_arguments, is_inexact, to_torch
from conformance.transformed import Subject
from test_conformance import pytest_generate_tests, samples_of, typical, usual_dtype  # noqa: F401

STEP = 1e-7  # of a central difference in float64


def scalars_of(op):
    return [parameter.name for parameter in op.of_type("Scalar")]


def with_tensors_for_numbers(op, sample):
    named = samples.named_arguments(op, with_key(op, sample))
    if "inplace" in named:
        named["inplace"] = False
    for name in scalars_of(op):
        if type(named[name]) in (int, float):
            changed = {**named, name: torch.tensor(named[name], dtype=torch.float64)}
            with suppress(bc.BaracudaError):  # as where the tensors are integers
                bc.plan(op.name, **changed)
                named = changed
    return samples.call(**named)


def revealing_samples(op, full):
    """The first sample, and each that passes a float tensor to a parameter not yet seen."""
    dtype, seen = usual_dtype(op), set()
    own, theirs = samples_of(op, dtype)
    for sample in typical(op, dtype) + own + (theirs if full or not own else []):
        flat = flat_arguments(op, sample)
        names = {o for o, t in zip(flat.owners, flat.tensors) if is_inexact(t) and t.numel()}
        if not seen or names - seen:
            seen |= {*names, None}
            yield sample


class Slope:
    """The derivative of a weighted sum of the float outputs, along a direction of one argument."""

    def __init__(self, op, sample, subject, i, outputs):
        self.op, self.sample, self.subject, self.i = op, sample, subject, i
        self.name, self.tensor = subject.flat.owners[i], subject.tensors[i]
        self.direction = samples.random_tensor(_upcast(self.tensor).dtype, self.tensor.shape)
        self.weights = [samples.random_tensor(y.dtype, y.shape) for y in outputs if is_inexact(y)]

    def along(self, grad):
        return 0.0 if grad is None else (_upcast(grad).conj() * self.direction).real.sum().item()

    def reference(self, moved, as_number=False):
        """Passes each argument as the sample does, since a reference may name them otherwise."""
        precise = self.sample.map(_upcast if self.op.entry.upcast else torch.clone)
        flat = flat_arguments(self.op, precise)
        if as_number:
            args, kwargs, at = [*precise.args], {**precise.kwargs}, self.op.names.index(self.name)
            if at < len(args):
                args[at] = moved.item()
            else:
                kwargs[self.name] = moved.item()
            precise = precise._replace(args=args, kwargs=kwargs)
        else:
            nth = self.subject.flat.owners[: self.i].count(self.name)
            old = [t for o, t in zip(flat.owners, flat.tensors) if o == self.name][nth]
            precise = precise.map(lambda t: moved.clone() if t is old else t)
        outputs = filter(is_inexact, _run_reference(self.op, precise))
        terms = [(_upcast(w).conj() * _upcast(y)).real for w, y in zip(self.weights, outputs)]
        return sum(term[term.isfinite()].sum() for term in terms)

    def expected(self):
        """And whether the reference's own autograd gave it."""
        is_number = self.name in scalars_of(self.op)
        with suppress(RuntimeError, NotImplementedError):
            x = _upcast(self.tensor) if self.op.entry.upcast else self.tensor.clone()
            if not is_number:
                (grad,) = torch.autograd.grad(self.reference(x.requires_grad_()), x)
                return self.along(grad), True
        with suppress(RuntimeError):  # a step may change the size of a result
            x = _upcast(self.tensor)
            step = 1e-3 * (abs(x.item()) or 1) if is_number else STEP
            if self.op.entry.upcast or is_number:
                high, low = (
                    self.reference(x + h * self.direction, is_number) for h in (step, -step)
                )
                return float(high - low) / (2 * step), False
        return None, False


def in_torch(slope):
    tensors = [t.detach().clone() for t in slope.subject.tensors]
    source = tensors[slope.i].requires_grad_()
    outputs = filter(is_inexact, slope.subject.in_torch(*tensors)[0])
    pairs = [(y, w) for y, w in zip(outputs, slope.weights) if y.requires_grad]

    def pull():
        ys, weights = zip(*pairs)
        return torch.autograd.grad(ys, source, weights, allow_unused=True)[0]

    return pull if pairs else lambda: None


def in_vjp(slope):
    subject = slope.subject
    keywords = subject.keywords([t.detach().clone() for t in subject.tensors], "cpu")
    _, pullback = bc.vjp(slope.op.name, wrt=slope.name, **keywords)
    earlier = zip(subject.flat.owners[: slope.i], subject.tensors)
    nth = sum(owner == slope.name and is_inexact(t) for owner, t in earlier)
    return lambda: to_torch(pullback(*slope.weights))[nth]


def in_jax(slope):
    arrays = [_numpy(t) for t in slope.subject.tensors]

    def inexact(source):
        outputs, _ = slope.subject.in_jax(*arrays[: slope.i], source, *arrays[slope.i + 1 :])
        return [y for y in outputs if jax.numpy.issubdtype(y.dtype, jax.numpy.inexact)]

    _, pullback = jax.vjp(inexact, arrays[slope.i])
    return lambda: _from_numpy(pullback([_numpy(w).conj() for w in slope.weights])[0].conj())


def check(slope, forward, expected, by_autograd):
    op, pull = slope.op, forward(slope)  # the forward pass alone always works
    try:
        found = slope.along(pull())
    except bc.UnsupportedError as error:
        assert f"{op.name}: " in str(error) and f"'{slope.name}'" in str(error)
        assert slope.name not in differentiable_inputs(op), "the entry promises this gradient"
        assert not (by_autograd and expected and op.entry.reference.startswith("torch."))
        return
    if expected is None:
        known = (*differentiable_inputs(op), *op.entry.mutates, *op.entry.stored)
        assert found or slope.name in known, "no gradient and no error"
    elif op.entry.canonical:  # the results are not unique, and conformance compares the values
        assert found or not expected
    else:
        size = sum(float(_upcast(w).abs().square().sum()) for w in slope.weights) ** 0.5
        rough = max(torch.finfo(t.dtype).eps for t in (slope.tensor, *slope.weights))
        assert found == pytest.approx(expected, 1e-2, (1e-4 + 8 * rough) * size, nan_ok=True)


def test_every_float_argument(op, request):
    full = request.config.getoption("--full") or request.config.getoption("--ops")
    conforming = {*differentiable_inputs(op)} - {*scalars_of(op)}
    for sample in revealing_samples(op, full):
        sample = with_key(op, sample)
        subject = Subject(op, with_tensors_for_numbers(op, sample))
        outputs = tree_leaves(subject.in_torch(*subject.tensors)[0])
        owners = subject.flat.owners
        for i, tensor in enumerate(subject.tensors):
            if (
                not (is_inexact(tensor) and any(map(is_inexact, outputs)))
                or owners[i] in owners[:i]
            ):
                continue
            samples.seed(i)
            slope = Slope(op, sample, subject, i, outputs)
            wanted = slope.expected()
            for forward in (
                in_torch,
                in_vjp,
                *[in_jax] * bool(full or owners[i] not in conforming),
            ):
                try:
                    with jax.enable_x64(True):
                        check(slope, forward, *wanted)
                except Exception as error:
                    error.add_note(f"'{slope.name}' {forward.__name__}, on {sample}")
                    raise
