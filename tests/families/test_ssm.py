"""The state-space ops beside transformers, a token at a time, on bad input and at size."""

import inspect

import pytest
import torch

import baracuda_torch as bt
from baracuda_core.catalog import find
from conformance.check import check
from conformance.samples import call
from references import ssm as references


def tensors(name, batch=2, length=11, width=4, states=8):
    """Arguments, each with its axis of time, and the flag that returns the state."""
    torch.manual_seed(0)
    r, dt = torch.randn, lambda *shape: torch.rand(shape) / 5
    if name == "causal_conv1d":
        return [(r(batch, width, length), 2), (r(width, 4), None), (r(width), None)], "return_state"
    if name == "selective_scan":
        mixing = [(r(batch, states, length), 2) for _ in range(2)]
        sequences = (r(batch, width, length), 2), (dt(batch, width, length), 2)
        rates = -2 * torch.rand(width, states)
        return [*sequences, (rates, None), *mixing, (r(width), None)], "return_last_state"
    mixing = [(r(batch, length, 1, states), 1) for _ in range(2)]
    sequences = (r(batch, length, width, 8), 1), (dt(batch, length, width), 1)
    return [*sequences, (-2 * torch.rand(width), None), *mixing, (r(width), None)], "return_state"


def close(found, wanted, tolerance=1e-5):
    found, wanted = found.double().cpu(), wanted.double().cpu()
    torch.testing.assert_close(found, wanted, rtol=0, atol=tolerance * wanted.abs().max().item())


OPS = ["causal_conv1d", "selective_scan", "ssd_chunk_scan"]


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", OPS)
def test_equals_transformers(device, name):
    from transformers.models.mamba import modeling_mamba
    from transformers.models.mamba2 import modeling_mamba2

    given = [x for x, _ in tensors(name, length=70)[0]]
    if name == "ssd_chunk_scan":
        wanted = inspect.unwrap(modeling_mamba2.mamba2_chunk_scan)(*given[:5], 16, given[5])
    else:
        theirs = "causal_conv1d_fn" if name == "causal_conv1d" else "mamba_selective_scan"
        wanted = inspect.unwrap(getattr(modeling_mamba, theirs))(*given)
    close(getattr(bt, name)(*(x.to(device) for x in given)), wanted)


@pytest.mark.parametrize("name", OPS)
def test_a_prompt_then_single_steps(device, name):
    given, flag = tensors(name)
    wanted, last = getattr(references, name)(*(x.double() for x, _ in given), **{flag: True})
    state, parts = None, []
    for start, count in (0, 9), (9, 0), (9, 1), (10, 1):
        piece = [(x.narrow(axis, start, count) if axis else x).to(device) for x, axis in given]
        part, state = getattr(bt, name)(*piece, initial_state=state, **{flag: True})
        parts.append(part)
    close(torch.cat(parts, given[0][1]), wanted)
    close(state, last)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_selective_step_with_every_option_and_no_gradient(device, dtype):
    torch.manual_seed(0)
    (u, delta, z), (B, C) = torch.randn(3, 2, 6, 1).to(dtype), torch.randn(2, 2, 3, 5, 1).to(dtype)
    given = u, delta, -torch.rand(6, 5), B, C, torch.randn(6), z, torch.randn(6), True, True
    state = torch.randn(2, 6, 5)
    wanted = references.selective_scan(*given, initial_state=state)
    moved = (x.to(device) if torch.is_tensor(x) else x for x in given)
    found = bt.selective_scan(*moved, initial_state=state.to(device))
    torch.testing.assert_close(tuple(found), wanted, check_device=False)


@pytest.mark.parametrize("name", OPS[1:])
def test_a_decay_that_underflows_forgets_and_stays_finite(device, name):
    given = [x for x, _ in tensors(name, length=24)[0]]
    given[2] = torch.full_like(given[2], -1e4)
    given[1] += 0.1
    wanted, _ = getattr(references, name)(*(x.double() for x in given))
    given = [x.to(device).requires_grad_() for x in given]
    found = getattr(bt, name)(*given)
    close(found.detach(), wanted)
    assert all(grad.isfinite().all() for grad in torch.autograd.grad(found.sum(), given))


@pytest.mark.parametrize("backend", ["cpu"])
@pytest.mark.parametrize("name", OPS)
def test_gradients_of_an_empty_batch_are_zeros(device, name):
    given = [x.requires_grad_() for x, _ in tensors(name, batch=0)[0]]
    grads = torch.autograd.grad(getattr(bt, name)(*given).sum(), given)
    assert all(torch.equal(grad, torch.zeros_like(x)) for grad, x in zip(grads, given))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("causal_conv1d", {"weight": torch.ones(4, 1, 4)}, r"must be \(channels, width\)"),
        ("causal_conv1d", {"activation": "relu"}, "'activation' is 'relu'; it must be"),
        ("causal_conv1d", {"initial_state": torch.ones(2, 4, 4)}, r"must be \(2, 4, 3\)"),
        ("selective_scan", {"B": torch.ones(2, 3, 8, 11)}, "3 groups, which do not divide 4"),
        ("selective_scan", {"C": torch.ones(2, 8, 11).half()}, "'C' is float16"),
        ("ssd_chunk_scan", {"A": torch.ones(4, 8)}, "'A' has shape"),
        ("ssd_chunk_scan", {"dt_limit": (1.0, 0.0)}, "'dt_limit' must be"),
    ],
)
def test_bad_input(name, change, message):
    given = dict(zip(find(name).names, (x for x, _ in tensors(name)[0])))
    with pytest.raises((ValueError, TypeError), match=message):
        getattr(bt, name)(**{**given, **change})


@pytest.mark.gpu
@pytest.mark.parametrize("name", OPS)
def test_a_batch_over_65535(name):
    given = [x.cuda() for x, _ in tensors(name, batch=66000, length=3, width=1)[0]]
    close(getattr(bt, name)(*given), getattr(references, name)(*(x.double() for x in given))[0])


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("name", OPS)
def test_a_long_sequence_with_gradients(name, dtype):
    states = 128 if name == "ssd_chunk_scan" else 16
    given, flag = tensors(name, length=1100, width=24, states=states)
    given = [x.to(dtype) for x, _ in given]
    check(find(name), call(*given, **{flag: True}), device="cuda:0")


STEPS = torch.arange(300)
DECAYS = {  # dt, and A
    "forgets-at-times": (torch.where(STEPS % 37 == 0, 1, 7e-9), -1e8),
    "forgets-always": (torch.full((300,), 0.5), -1e8),
    "strong": (torch.full((300,), 0.8), -16.0),
    "strong-then-weak": (torch.where(STEPS % 64 < 50, 0.9, 1e-3), -100.0),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("decay", DECAYS)
@pytest.mark.parametrize("name", ["ssd_chunk_scan", "selective_scan"])
def test_strong_decays(device, name, decay, dtype):
    torch.manual_seed(0)
    (dt, rate), (x, B, C, grad) = DECAYS[decay], torch.randn(4, 1, 300, 1, 8).to(dtype)
    given = [x, dt.view(1, 300, 1), torch.tensor([rate]), B, C]
    if name == "selective_scan":
        x, B, C, grad = (t[:, :, 0].mT for t in (x, B, C, grad))
        given = [x, dt.to(dtype).expand(1, 8, 300), torch.full((8, 8), rate), B, C]
    ours, exact = ([t.to(to).requires_grad_() for t in given] for to in (device, torch.float64))
    found, wanted = getattr(bt, name)(*ours), getattr(references, name)(*exact)[0]
    sides = (
        (y, *torch.autograd.grad(y, inputs, grad.to(y)))
        for y, inputs in ((found, ours), (wanted, exact))
    )
    share = 2e-2 if dtype is torch.bfloat16 else 1e-5
    for a, b in zip(*sides, strict=True):
        torch.testing.assert_close(a.cpu().double(), b, rtol=0, atol=share * b.abs().max().item())


def ssd_layer(batch, length, heads, groups, size, states, dtype):
    """As a model makes them: x, B and C are pieces of one projection."""
    torch.manual_seed(0)
    widths = heads * size, groups * states, groups * states
    x, B, C = torch.randn(batch, length, sum(widths)).to(dtype).split(widths, 2)
    B, C = (mixing.unflatten(2, (groups, states)) for mixing in (B, C))
    dt, (A, D, bias) = torch.randn(batch, length, heads).to(dtype), torch.rand(3, heads).to(dtype)
    return x.unflatten(2, (heads, size)), dt, -4 * A, B, C, D, bias - 4, True


@pytest.mark.parametrize("backend", ["simulator", "simulator80"])
def test_whole_tiles_of_mamba2_and_more_heads_than_stages(device):
    check(find("ssd_chunk_scan"), call(*ssd_layer(1, 130, 8, 2, 64, 128, torch.bfloat16)))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(
    ("heads", "groups", "size", "states"), [(24, 1, 64, 128), (32, 8, 64, 64), (4, 1, 128, 256)]
)
def test_mamba2_at_size_over_packed_sequences(heads, groups, size, states, dtype):
    bounds, state = torch.tensor([0, 1, 130, 130, 800]), torch.randn(4, heads, size, states)
    options = {"cu_seqlens": bounds, "initial_state": state.to(dtype), "return_state": True}
    given = ssd_layer(1, 810, heads, groups, size, states, dtype)
    check(find("ssd_chunk_scan"), call(*given, **options), device="cuda:0")


@pytest.mark.parametrize("length", [1, 3])
@pytest.mark.parametrize("empty", ["batch", "width", "states"])
@pytest.mark.parametrize("name", OPS[1:])
def test_an_empty_axis(device, name, empty, length):
    given, flag = tensors(name, length=length, **{empty: 0})
    given = [x.to(device) for x, _ in given]
    wanted = given[0] * given[-1][:, None]  # the skip alone
    torch.testing.assert_close(getattr(bt, name)(*given), wanted)
    found, _ = getattr(bt, name)(*(x.requires_grad_() for x in given), **{flag: True})
    grads = torch.autograd.grad(found.sum(), given)
    assert all(grad.eq(0).all() for grad in grads[1:-1])
