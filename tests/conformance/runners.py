"""Ways to run an op. Each takes a sample of CPU tensors and gives an Outcome of CPU tensors."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

import baracuda_core as bc
from baracuda_core.api.core_front import CORE
from baracuda_core.planning.flat import flatten_arguments
from baracuda_core.planning.gradients import differentiable_inputs


class Outcome(NamedTuple):
    outputs: list
    inputs: list  # the tensor arguments afterwards, in the order of the op's parameters
    pullback: Callable | None  # cotangents of the inexact outputs -> gradients


def is_inexact(tensor):
    return tensor.is_floating_point() or tensor.is_complex()


def flat_arguments(op, sample):
    return flatten_arguments(op, op.arguments(*sample.args, **sample.kwargs))


def differentiated(op, flat):
    names = differentiable_inputs(op)
    return [
        i
        for i, (t, name) in enumerate(zip(flat.tensors, flat.owners))
        if name in names and is_inexact(t)
    ]


def moved(tensor, device):
    """A copy with the same strides and the same misalignment."""
    tensor = tensor.detach().resolve_conj().resolve_neg()
    storage = torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).to(device, copy=True)
    fresh = torch.empty(0, dtype=tensor.dtype, device=device)
    return fresh.set_(
        storage.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride()
    )


def to_torch(result):
    return [torch.from_dlpack(x).detach().cpu() for x in tree_leaves(result) if x is not None]


def _keywords(op, flat, tensors, device):
    keywords = dict(zip(op.names, flat.filled(tensors)))
    return {**keywords, "device": device} if "device" in keywords else keywords


def _for_jax(op, keywords):
    """JAX's default axis is the last, and the reference's the first of length 3."""
    guessed = op.name == "cross" and keywords["dim"] is None
    return {**keywords, "dim": keywords["input"].shape.index(3)} if guessed else keywords


def _reversed(tensor):
    """The same values through negative strides, which PyTorch cannot express."""
    if not tensor.numel():
        return tensor
    size = tensor.element_size()
    raw = (
        tensor.new_empty(tensor.shape)
        .copy_(tensor)
        .view(-1)
        .view(torch.uint8)
        .view(-1, size)
        .flip(0)
    )
    base = bc.asarray(raw.view(tensor.dtype).view(tensor.shape))
    strides = [-stride for stride in base.strides]
    return base._view(base.shape, strides, base.dtype.code, (base.size - 1) * size)


def core(op, sample, device):
    flat, function = flat_arguments(op, sample), getattr(bc.ops, op.name)

    def placed():
        tensors = [moved(tensor, device) for tensor in flat.tensors]
        fixed = (*op.entry.mutates, "generator", *(op.dynamic[:1] if "inplace" in op.names else ()))
        passed = [
            _reversed(t) if sample.layout == "reversed" and name not in fixed else t
            for t, name in zip(tensors, flat.owners)
        ]
        return tensors, _keywords(op, flat, passed, device)

    tensors, keywords = placed()
    result = function(**keywords)
    if sample.layout == "out" and result is not None and not keywords.get("inplace"):
        rooms = [torch.zeros(*x.shape, 2, dtype=x.dtype, device=device) for x in to_torch(result)]
        tensors, keywords = placed()
        result = function(**keywords, out=[room[..., 0] for room in rooms])
        assert not any(
            room.cpu().view(torch.uint8)[..., room.element_size() :].any() for room in rooms
        )

    def pullback(cotangents):
        _, back = bc.vjp(op.name, **placed()[1])
        return to_torch(back(*(cotangent.to(device) for cotangent in cotangents)))

    outcome = Outcome(to_torch(result), to_torch(tensors), pullback)
    bc.synchronize()
    return outcome


def pytorch(op, sample, device, compiler=None):
    import baracuda_torch as bt

    flat = flat_arguments(op, sample)
    tensors = [moved(tensor, device) for tensor in flat.tensors]
    sources = [tensors[i].requires_grad_() for i in differentiated(op, flat)]
    keywords, function = _keywords(op, flat, tensors, device), getattr(bt, op.name)
    if keywords.get("inplace"):
        keywords[op.dynamic[0]] = tensors[0] = tensors[0].clone()

    def run(keywords):
        return function(**keywords)

    if compiler == "fuse":
        run = bt.fuse(run)
    elif compiler:
        torch.compiler.reset()
        run = torch.compile(run, fullgraph=True, backend=compiler)
    outputs = [x for x in tree_leaves(run(keywords)) if x is not None]

    def pullback(cotangents):
        pairs = [
            (y, c.to(device))
            for y, c in zip(filter(is_inexact, outputs), cotangents)
            if y.requires_grad
        ]
        ys, cotangents = zip(*pairs)
        return [
            g.cpu() for g in torch.autograd.grad(ys, sources, cotangents, materialize_grads=True)
        ]

    return Outcome(*([x.detach().cpu() for x in xs] for xs in (outputs, tensors)), pullback)


def compiled(op, sample, device):
    return pytorch(op, sample, device, "aot_eager")


def fused(op, sample, device):
    return pytorch(op, sample, device, "fuse")


def _numpy(tensor):
    return bc.asarray(tensor.detach().contiguous()).numpy()


def _from_numpy(array):
    return torch.from_dlpack(bc.asarray(np.array(array)))


def jitted(op, sample, device):
    import jax

    import baracuda_jax as bj

    flat, function = flat_arguments(op, sample), getattr(bj, op.name)
    named = dict(zip(op.names, flat.filled(flat.tensors)))
    sizes = {}
    if (dynamic := op.entry.dynamic_size) and dynamic.is_open(named[dynamic.parameter]):
        prepared = CORE.prepared(op, [*named.values()], None)
        sizes = {dynamic.parameter: prepared[op.names.index(dynamic.parameter)]}
    written = [
        i for name in op.mutated(named) for i, owner in enumerate(flat.owners) if owner == name
    ]
    wanted = differentiated(op, flat)
    target = jax.devices("cpu" if device == "cpu" else "gpu")[0]

    def put(tensor):
        return jax.device_put(_numpy(tensor), target)

    def run(arrays):
        made = jax.tree.leaves(function(**_for_jax(op, _keywords(op, flat, arrays, None) | sizes)))
        return made[: len(made) - len(written)], made[len(made) - len(written) :]

    with jax.enable_x64(True), jax.default_device(target):
        arrays = [put(tensor) for tensor in flat.tensors]
        outputs, updated = jax.jit(run)(arrays)
    after = [dict(zip(written, updated)).get(i, array) for i, array in enumerate(arrays)]

    @jax.jit
    def gradients(arrays, cotangents):
        def inexact_outputs(*sources):
            outputs, _ = run([dict(zip(wanted, sources)).get(i, a) for i, a in enumerate(arrays)])
            return [y for y in outputs if jax.numpy.issubdtype(y.dtype, jax.numpy.inexact)]

        back = jax.vjp(inexact_outputs, *(arrays[i] for i in wanted))[1]
        return [grad.conj() for grad in back([cotangent.conj() for cotangent in cotangents])]

    def pullback(cotangents):
        with jax.enable_x64(True), jax.default_device(target):
            return [_from_numpy(g) for g in gradients(arrays, [put(c) for c in cotangents])]

    return Outcome([*map(_from_numpy, outputs)], [*map(_from_numpy, after)], pullback)


def cupy_arrays(op, sample, device):
    import cupy

    import baracuda_cupy as bcp

    flat = flat_arguments(op, sample)

    def is_fp8(tensor):
        return tensor.is_floating_point() and tensor.element_size() == 1

    def taken(tensor):
        return bc.asarray(tensor) if is_fp8(tensor) else cupy.from_dlpack(tensor)

    def placed():
        arrays = [taken(moved(tensor, device)) for tensor in flat.tensors]
        return arrays, _keywords(op, flat, arrays, device)

    def pullback(cotangents):
        _, back = bcp.vjp(op.name, **placed()[1])
        return to_torch(back(*(taken(c.to(device)) for c in cotangents)))

    arrays, keywords = placed()
    result = getattr(bcp, op.name)(**keywords)
    for x, tensor in zip((x for x in tree_leaves(result) if x is not None), to_torch(result)):
        assert type(x) is (bc.Tensor if is_fp8(tensor) else cupy.ndarray)
    return Outcome(to_torch(result), to_torch(arrays), pullback)
