"""Packed sequences and pools of states, in the three state-space ops."""

import jax
import numpy as np
import pytest
import torch

import baracuda_core as bc
import baracuda_jax as bj
import baracuda_torch as bt
from baracuda_core.backends.builder import Builder
from families.test_ssm import OPS, close, tensors
from references import ssm as references

pytestmark = pytest.mark.parametrize("name", OPS)
ON_HOST = pytest.mark.parametrize("backend", ["cpu"])
STATES = {"causal_conv1d": (4, 3), "selective_scan": (4, 8), "ssd_chunk_scan": (4, 8, 8)}


def on(device, given):
    return [x.to(device) for x, _ in given]


def exactly(name, given, **options):
    return getattr(references, name)(*(x.double() for x in given), **options)


def test_margins_are_never_read_and_give_zeros(device, name):
    (given, _), bounds = tensors(name, batch=1, length=16), torch.tensor([2, 3, 3, 14])
    axis, margins = given[0][1], torch.tensor([0, 1, 14, 15])
    exact = [x.double().requires_grad_() for x, _ in given]
    wanted, _ = exactly(name, exact, cu_seqlens=bounds)
    grad = torch.randn(wanted.shape)
    spoilt = [(x.index_fill(along, margins, torch.nan) if along else x, 0) for x, along in given]
    ours = [x.requires_grad_() for x in on(device, spoilt)]
    found = getattr(bt, name)(*ours, cu_seqlens=bounds.to(device))
    grads = torch.autograd.grad(found, ours, grad.index_fill(axis, margins, torch.nan).to(device))
    for a, b in zip((found, *grads), (wanted, *torch.autograd.grad(wanted, exact, grad.double()))):
        close(a.detach(), b.detach())


def test_nan_stays_in_its_sequence(device, name):
    (given, _), bounds = tensors(name, batch=1, length=16), torch.tensor([0, 4, 5, 16])
    wanted, _ = exactly(name, on("cpu", given), cu_seqlens=bounds)
    axis, others = given[0][1], torch.arange(16) != 4
    given = [
        (x.index_fill(along, torch.tensor(4), torch.nan) if along else x, 0) for x, along in given
    ]
    found = getattr(bt, name)(*on(device, given), cu_seqlens=bounds.to(device)).cpu()
    close(found.movedim(axis, 0)[others], wanted.movedim(axis, 0)[others])


@pytest.mark.parametrize(("length", "bounds"), [(11, [4]), (11, [3, 3]), (0, [0, 0, 0])])
def test_no_tokens_in_any_sequence(device, name, length, bounds):
    given, flag = tensors(name, batch=1, length=length)
    state = torch.randn(len(bounds) - 1, *STATES[name], device=device, requires_grad=True)
    given, bounds = [x.requires_grad_() for x in on(device, given)], torch.tensor(bounds).to(device)
    y, last = getattr(bt, name)(*given, initial_state=state, cu_seqlens=bounds, **{flag: True})
    d_state, *grads = torch.autograd.grad(y.sum() + 2 * last.sum(), [state, *given])
    assert last.equal(state) and d_state.eq(2).all()
    assert all(x.eq(0).all() for x in (y, *grads))


@pytest.mark.parametrize("bounds", [[0, 7, 5], [-1, 5, 7], [0, 5, 12], [0, 5, 2**32 + 7]])
def test_bad_boundaries_raise_and_leave_the_pool(device, backend, name, bounds):
    given, pool = on(device, tensors(name, batch=1)[0]), torch.ones(2, *STATES[name], device=device)
    out, (bounds, slots) = torch.ones_like(given[0]), (torch.tensor(x) for x in (bounds, [1, 0]))
    options = {"cu_seqlens": bounds.to(device), "state_indices": slots.to(device)}
    with pytest.raises(IndexError, match="'cu_seqlens' holds"):
        getattr(bt, name)(*given, state_pool=pool, **options, out=out)
        bc.synchronize()
    assert pool.eq(1).all() and (backend == "cpu" or out.isnan().all())


@pytest.mark.parametrize("length", [1, 3])
@pytest.mark.parametrize("bad", [-2, 3, 2**32])
def test_a_bad_slot_raises_and_is_not_written(device, backend, name, length, bad):
    given = on(device, tensors(name, length=length)[0])
    memory, out = torch.ones(7, *STATES[name], device=device), torch.ones_like(given[0])
    slots = torch.tensor([bad, 0], device=device)
    with pytest.raises(IndexError, match="'state_indices' holds the index"):
        getattr(bt, name)(*given, state_pool=memory[2:5], state_indices=slots, out=out)
        bc.synchronize()
    assert memory[[0, 1, 3, 4, 5, 6]].eq(1).all()
    assert backend == "cpu" or (out[0].isnan().all() and out[1].isfinite().all())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_prompts_then_steps_in_a_strided_pool(device, name, dtype):
    given, flag = tensors(name, batch=3, length=8)
    if name == "causal_conv1d":
        given = [(x.to(dtype), axis) for x, axis in given]
    wanted, last = exactly(name, on("cpu", given), **{flag: True})
    layers = torch.zeros(4, 2, *STATES[name], dtype=dtype, device=device)
    slots = torch.tensor([3, -1, 0], device=device)
    options = {"state_pool": layers[:, 1], "state_indices": slots}
    prompts = [
        (torch.cat(x.narrow(axis, 0, 6).split(1), axis) if axis else x, 0) for x, axis in given
    ]
    bounds = torch.arange(0, 19, 6, device=device)
    getattr(bt, name)(*on(device, prompts), cu_seqlens=bounds, **options)
    for t in 6, 7:
        token = [(x.narrow(axis, t, 1) if axis else x, 0) for x, axis in given]
        found = getattr(bt, name)(*on(device, token), **options)
    tolerance = 1e-5 if dtype is torch.float32 else 1e-2
    close(found[::2], wanted.narrow(given[0][1], 7, 1)[::2], tolerance)
    close(found[1], exactly(name, on("cpu", token))[0][1], tolerance)
    close(layers[[3, 0], 1], last[::2], tolerance)
    assert layers[:, 0].eq(0).all() and layers[1:3].eq(0).all()


def pooled(name, length):
    given = on("cpu", tensors(name, length=length)[0])
    return given, torch.randn(3, *STATES[name]), torch.tensor([2, 0])


@pytest.mark.parametrize("backend", ["simulator"])
def test_a_step_is_one_launch(device, name, monkeypatch):
    given, pool, slots = pooled(name, 1)
    launched = []
    monkeypatch.setattr(Builder, "launch", lambda _, kernel, *__: launched.append(kernel))
    getattr(bt, name)(*given, state_pool=pool, state_indices=slots)
    assert len(launched) == 1


@ON_HOST
@pytest.mark.parametrize("length", [1, 5])
@pytest.mark.parametrize("compiled", [False, True])
def test_gradients_see_the_pool_as_it_was(device, name, length, compiled):
    given, pool, slots = pooled(name, length)
    exact, after = [x.double().requires_grad_() for x in given], pool.double()
    wanted, _ = exactly(name, exact, state_pool=after, state_indices=slots)

    def layer(pool, *given):
        return getattr(bt, name)(*given, state_pool=pool, state_indices=slots)

    layer = torch.compile(layer, backend="aot_eager", fullgraph=True) if compiled else layer
    found = layer(pool, *(x.requires_grad_() for x in given))
    close(pool.detach(), after)
    pool.detach().zero_()
    for pair in zip(
        torch.autograd.grad(found.sum(), given), torch.autograd.grad(wanted.sum(), exact)
    ):
        close(*pair)


@ON_HOST
def test_no_gradient_passes_through_a_pool_unnoticed(device, name):
    (x, *rest), pool, slots = pooled(name, 3)

    def layer(x, pool):
        return getattr(bt, name)(x, *rest, state_pool=pool, state_indices=slots)

    learnt, earlier = pool.clone().requires_grad_(), x.clone().requires_grad_()
    layer(earlier, pool)
    for result, source in (pool, earlier), (layer(x, pool), earlier), (layer(x, learnt), learnt):
        with pytest.raises(bc.UnsupportedError, match="no gradient for"):
            torch.autograd.grad(result.sum(), source, retain_graph=True)


@ON_HOST
def test_jax_returns_the_new_pool(device, name):
    given, pool, slots = pooled(name, 3)
    exact, after = [x.double().requires_grad_() for x in given], pool.double()
    wanted, _ = exactly(name, exact, state_pool=after, state_indices=slots)
    x, *rest, pool, slots = (jax.numpy.asarray(x.numpy()) for x in (*given, pool, slots.int()))

    def loss(x, pool):
        y, new = getattr(bj, name)(x, *rest, state_pool=pool, state_indices=slots)
        return y.sum(), new

    grad, new = jax.jit(jax.grad(loss, has_aux=True))(x, pool)
    close(torch.tensor(np.asarray(new)), after)
    close(torch.tensor(np.asarray(grad)), torch.autograd.grad(wanted.sum(), exact[0])[0])
    for through in (
        lambda: jax.grad(loss, 1, has_aux=True)(x, pool),
        lambda: jax.grad(lambda x: loss(x, pool)[1].sum())(x),
    ):
        with pytest.raises(bc.UnsupportedError, match="no gradient for"):
            through()


def test_bad_arguments(name):
    given, pool, slots = pooled(name, 3)
    both = {"state_pool": pool, "state_indices": slots}
    for options, message in [
        ({"cu_seqlens": torch.tensor([0, 3])}, "the batch is 2"),
        ({"cu_seqlens": torch.tensor([0.0, 3.0])}, "'cu_seqlens' is float32"),
        ({"cu_seqlens": torch.tensor([[0, 3]])}, r"\(sequences \+ 1,\)"),
        ({"state_pool": pool}, "together"),
        ({**both, "initial_state": pool[:2].clone()}, "not both"),
        ({**both, "state_pool": pool[:, 1:]}, "'state_pool' has shape"),
        ({**both, "state_pool": pool[:1].expand(pool.shape)}, "share memory"),
        ({**both, "state_indices": slots[:1]}, "'state_indices' has shape"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            getattr(bt, name)(*given, **options)
