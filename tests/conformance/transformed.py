"""Runners that put an op under a transform. The reference then judges one example of the result."""

from copy import copy

import jax
import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.checkpoint import checkpoint

import baracuda_core as bc
import baracuda_jax as bj
import baracuda_torch as bt
from baracuda_core.api.core_front import CORE
from conformance.runners import (
    Outcome,
    _for_jax,
    _from_numpy,
    _keywords,
    _numpy,
    differentiated,
    flat_arguments,
    is_inexact,
    moved,
)

EXAMPLES, CHECKED = 3, 1  # under vmap


class Subject:
    """One call as a function of its tensors, which gives (outputs, mutated tensors)."""

    def __init__(self, op, sample, device="cpu"):
        self.op, self.device, self.flat = op, device, flat_arguments(op, sample)
        self.tensors, self.sources = self.flat.tensors, differentiated(op, self.flat)
        named = dict(zip(op.names, self.flat.filled(self.tensors)))
        self.fixed = {"inplace": False} if "inplace" in named else {}
        if (size := op.entry.dynamic_size) and size.is_open(named[size.parameter]):
            prepared = CORE.prepared(op, [*named.values()], None)
            self.fixed[size.parameter] = prepared[op.names.index(size.parameter)]
        self.draws = bool(op.of_type("Generator")) and op.is_stateful(
            {name: True if torch.is_tensor(value) else value for name, value in named.items()}
        )
        owners = list(enumerate(self.flat.owners))
        self.written = [i for name in op.mutated(named) for i, owner in owners if owner == name]

    def keywords(self, tensors, device):
        return {**_keywords(self.op, self.flat, tensors, device), **self.fixed}

    def in_torch(self, *tensors):
        tensors = [t.clone() if i in self.written else t for i, t in enumerate(tensors)]
        made = getattr(bt, self.op.name)(**self.keywords(tensors, self.device))
        return [y for y in tree_leaves(made) if y is not None], [tensors[i] for i in self.written]

    def in_jax(self, *arrays):
        keywords = _for_jax(self.op, self.keywords(arrays, None))
        made = jax.tree.leaves(getattr(bj, self.op.name)(**keywords))
        count = len(made) - len(self.written)
        return made[:count], made[count:]

    def of_sources(self, function, tensors):
        """The inexact outputs as a function of the differentiated tensors, and those tensors."""

        def inexact(*sources):
            new = dict(zip(self.sources, sources))
            outputs, _ = function(*(new.get(i, t) for i, t in enumerate(tensors)))
            return [y for y in outputs if "float" in str(y.dtype) or "complex" in str(y.dtype)]

        return inexact, *(tensors[i] for i in self.sources)

    def outcome(self, made, pullback, convert):
        outputs, updated = ([convert(x) for x in xs] for xs in made)
        after = [dict(zip(self.written, updated)).get(i, t) for i, t in enumerate(self.tensors)]
        return Outcome(outputs, after, lambda cs: [convert(g) for g in pullback(cs)])

    def stacked(self, mapped):
        """The tensors, with the mapped ones between two other examples, where those are valid."""
        mapped = {*mapped, *self.written}
        others = [_another(t) if i in mapped else t for i, t in enumerate(self.tensors)]
        try:
            on_cpu = copy(self)
            on_cpu.device = "cpu"
            on_cpu.in_torch(*others)
        except bc.BaracudaError:
            others = self.tensors
        pairs = enumerate(zip(others, self.tensors))
        tensors = [torch.stack([a, b, a]) if i in mapped else b for i, (a, b) in pairs]
        return tensors, tuple(0 if i in mapped else None for i in range(len(tensors)))


class Recording(TorchDispatchMode):
    """Counts the calls of our custom ops, and keeps the first of each."""

    def __init__(self):
        super().__init__()
        self.calls, self.count = {}, 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.namespace == "baracuda":
            copies = tree_map_only(torch.Tensor, torch.Tensor.detach, args)
            self.calls.setdefault(function, copies)
            self.count += 1
        return function(*args, **kwargs or {})


def _another(tensor):
    if tensor.element_size() == 1 or not is_inexact(tensor):
        whole = tensor.view(
            {1: torch.uint8, 2: torch.int16, 4: torch.int32}.get(tensor.element_size(), torch.int64)
        )
        return whole.flip(list(range(min(tensor.ndim, 1)))).view(tensor.dtype)
    return tensor.flip(list(range(tensor.ndim))) * 0.5


def _on_host(tensor):
    return tensor.detach().cpu()


def torch_vmap(op, sample, device, mapped):
    """Its gradients are each example's: vmap of vjp."""
    subject = Subject(op, sample, device)
    tensors, axes = subject.stacked(mapped)
    tensors = [moved(t, device) for t in tensors]

    def gradients(tensors, cotangents):
        return torch.func.vjp(*subject.of_sources(subject.in_torch, tensors))[1](cotangents)

    def pullback(cotangents):
        stacks = [torch.stack([_another(c), c, _another(c)]).to(device) for c in cotangents]
        return torch.vmap(gradients, (list(axes), 0))(tensors, stacks)

    made = torch.vmap(subject.in_torch, axes)(*tensors)
    return subject.outcome(made, pullback, lambda x: _on_host(x[CHECKED]))


def _with_autograd(subject, wrap):
    tensors = [moved(t, subject.device) for t in subject.tensors]
    sources = [tensors[i].requires_grad_() for i in subject.sources]
    made = wrap(subject.in_torch, tensors)(*tensors)

    def pullback(cotangents):
        pairs = zip(filter(is_inexact, made[0]), cotangents)
        ys, cs = zip(*((y, c.to(y.device)) for y, c in pairs if y.requires_grad))
        return torch.autograd.grad(ys, sources, cs, materialize_grads=True)

    return subject.outcome(made, pullback, _on_host)


def checkpointed(op, sample, device):
    def wrap(function, _):
        return lambda *tensors: checkpoint(function, *tensors, use_reentrant=False)

    return _with_autograd(Subject(op, sample, device), wrap)


def dynamic(op, sample, device, backend="aot_eager"):
    def wrap(function, _):
        torch.compiler.reset()
        return torch.compile(function, fullgraph=True, dynamic=True, backend=backend)

    return _with_autograd(Subject(op, sample, device), wrap)


def exported(op, sample, device):
    def wrap(function, tensors):
        class Module(torch.nn.Module):
            def forward(self, tensors):
                return function(*tensors)

        free = [dict.fromkeys(range(t.ndim), torch.export.Dim.AUTO) for t in tensors]
        shapes = (free,) if free else None
        module = torch.export.export(Module(), (tensors,), dynamic_shapes=shapes).module()
        return lambda *tensors: module(list(tensors))

    return _with_autograd(Subject(op, sample, device), wrap)


def _in_jax(subject, tensors, device, function, pick=lambda x: x, spread=lambda c: c):
    target = jax.devices("cpu" if device == "cpu" else "gpu")[0]

    def gradients(arrays, cotangents):
        back = jax.vjp(*subject.of_sources(function, arrays))[1]
        return [grad.conj() for grad in back([spread(c).conj() for c in cotangents])]

    def pullback(cotangents):
        with jax.enable_x64(True), jax.default_device(target):
            found = jax.jit(gradients)(arrays, [*map(_numpy, cotangents)])
            return [pick(np.asarray(g), i) for g, i in zip(found, subject.sources)]

    with jax.enable_x64(True), jax.default_device(target):
        arrays = [t() if callable(t) else _numpy(t) for t in tensors]
        made = jax.tree.map(lambda y: pick(np.asarray(y), None), jax.jit(function)(*arrays))
    return subject.outcome(made, pullback, _from_numpy)


def jax_vmap(op, sample, device, mapped):
    """Its gradients go through the whole batch: vjp of vmap, from one example's cotangents."""
    subject = Subject(op, sample)
    tensors, axes = subject.stacked(mapped)

    def pick(array, source):
        return array if source is not None and axes[source] is None else array[CHECKED]

    def spread(cotangent):
        zeros = jax.numpy.zeros((EXAMPLES, *cotangent.shape), cotangent.dtype)
        return zeros.at[CHECKED].set(cotangent)

    return _in_jax(subject, tensors, device, jax.vmap(subject.in_jax, axes), pick, spread)


def scanned(op, sample, device):
    """As the checkpointed body of a scan of one step."""
    subject = Subject(op, sample)

    def function(*arrays):
        body = jax.checkpoint(lambda _, xs: (None, subject.in_jax(*xs)))
        _, made = jax.lax.scan(body, None, [array[None] for array in arrays], length=1)
        return jax.tree.map(lambda y: y[0], made)

    return _in_jax(subject, subject.tensors, device, function, lambda x, _: x)


def placed(subject, shardings):
    return [
        lambda t=t, s=s: jax.device_put(_numpy(t), s) for t, s in zip(subject.tensors, shardings)
    ]


def sharded(op, sample, device, shardings):
    subject = Subject(op, sample)
    return _in_jax(subject, placed(subject, shardings), device, subject.in_jax, lambda x, _: x)
