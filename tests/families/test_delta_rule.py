"""The gated delta rule beside transformers, in each tiling, and on hard and bad input."""

import importlib
import inspect
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import baracuda_core as bc
import baracuda_torch as bt
from baracuda_core.backends import serving_host
from baracuda_core.backends.protocol import Gpu
from baracuda_core.backends.simulator import Simulator
from references.delta import gated_delta_rule as reference

CUDA = pytest.param("cuda", marks=pytest.mark.gpu)
KERNELS = pytest.mark.parametrize("backend", ["simulator", CUDA])
UNIT = {"use_qk_l2norm_in_kernel": True}


def operands(
    length, key_size=16, size=8, *, batch=1, heads=(1, 1), per_channel=False, dtype=torch.bfloat16
):
    """As a model has them: g in float32 or wider."""
    q, k = (torch.randn(batch, length, heads[0], key_size) for _ in range(2))
    v, beta = torch.randn(batch, length, heads[1], size), torch.rand(batch, length, heads[1])
    g = F.logsigmoid(torch.randn(*beta.shape, *[key_size] * per_channel)) / 8
    wide = torch.promote_types(dtype, torch.float32)
    return [*(x.to(dtype) for x in (q, k, v)), g.to(wide), beta.to(dtype)]


def with_gradients(function, given, **options):
    given = [x.detach().requires_grad_() for x in given]
    results = function(*given, output_final_state=True, **options)
    generator = torch.Generator().manual_seed(1)
    weights = [torch.randn(y.shape, generator=generator).bfloat16().to(y) for y in results]
    found = *results, *torch.autograd.grad(results, given, weights)
    return dict(zip(("output", "state", "dq", "dk", "dv", "dg", "d_beta"), found))


def assert_near(found, wanted, dtype, ulps=1):
    """In norm. A 16-bit result has passed a dozen roundings, each of about a fifth of an ulp."""
    limit = torch.finfo(dtype).eps * (ulps if dtype.itemsize == 2 else 32)
    for name, exact in wanted.items():
        error = (found[name].to(exact) - exact).norm()
        assert error <= limit * exact.norm(), f"{name}: {error / exact.norm():.1e}"


def compare(given, device, on="cpu", ulps=1, **options):
    def moved(to):
        return {name: x.to(to) if torch.is_tensor(x) else x for name, x in options.items()}

    found = with_gradients(bt.gated_delta_rule, [x.to(device) for x in given], **moved(device))
    wanted = with_gradients(reference, [x.to(on).double() for x in given], **moved(on))
    assert_near(found, wanted, given[0].dtype, ulps)


@pytest.mark.parametrize(
    ("model", "name", "per_channel"),
    [
        ("qwen3_next", "torch_chunk_gated_delta_rule", False),
        ("kimi_linear", "recurrent_kimi_delta_attention", True),
    ],
)
def test_equals_transformers(device, monkeypatch, model, name, per_channel):
    module = importlib.import_module(f"transformers.models.{model}.modeling_{model}")
    given = operands(70, heads=(2, 2), per_channel=per_channel, dtype=torch.float64)
    start = torch.randn(1, 2, 16, 8, dtype=torch.float64)
    ours = [x.to(device) for x in given]
    found = with_gradients(bt.gated_delta_rule, ours, initial_state=start.to(device), **UNIT)
    monkeypatch.setattr(torch, "float32", torch.float64)  # they cast everything to it
    theirs = inspect.unwrap(getattr(module, name))
    assert_near(found, with_gradients(theirs, given, initial_state=start, **UNIT), torch.float64)


@KERNELS
@pytest.mark.parametrize(
    ("key_size", "size", "per_channel"), [(128, 136, False), (100, 72, True), (192, 40, False)]
)
def test_head_sizes(device, key_size, size, per_channel):
    compare(operands(70, key_size, size, heads=(1, 2), per_channel=per_channel), device, **UNIT)


@KERNELS
def test_float64_keys_that_end_inside_four_channels(device):
    compare(operands(20, 5, 3, heads=(2, 2), per_channel=True, dtype=torch.float64), device, **UNIT)


@pytest.mark.parametrize(
    "gpu", [Gpu(90, 1, 227 << 10), Gpu(89, 1, 99 << 10)], ids=["two consumers", "one stage"]
)
def test_more_chunks_than_stages(gpu):
    with serving_host(Simulator(gpu)):
        compare(operands(330, 128, 128), "cpu", **UNIT)


@KERNELS
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("case", ["strong decay", "resets", "no decay", "one key", "no writes"])
def test_extreme_gates(device, per_channel, case):
    q, k, v, g, beta = operands(140, per_channel=per_channel)
    if case == "strong decay":  # exp(-c) would overflow, and dg is tiny beside its terms
        g = g - 3
    elif case == "resets":
        g[:, 5::31] = -torch.inf
    elif case == "no decay":
        g = g * 0
    elif case == "one key":  # the powers of L are binomials, which only substitution survives
        k, beta = k[:, :1].expand_as(k), beta * 0 + 0.5
    else:
        beta[:, ::2] = 0
    telescopes = case in ("no decay", "one key")  # rounded terms then cancel
    compare([q, k, v, g, beta], device, ulps=1 + telescopes, **UNIT)


@pytest.mark.parametrize("per_channel", [False, True])
def test_packed_sequences_ignore_what_lies_beside_them(device, per_channel):
    given, bounds = operands(210, heads=(1, 2), per_channel=per_channel), [2, 66, 66, 67, 200]
    wanted = with_gradients(
        reference, [x.double() for x in given], cu_seqlens=torch.tensor(bounds), **UNIT
    )
    for x in given:
        x[:, :2] = x[:, 200:] = torch.nan
    cu_seqlens, given = torch.tensor(bounds, device=device), [x.to(device) for x in given]
    found = with_gradients(bt.gated_delta_rule, given, cu_seqlens=cu_seqlens, **UNIT)
    assert_near(found, wanted, torch.bfloat16)


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_prompt_then_steps_in_a_pool(device, per_channel):
    given = operands(
        12, 20, 12, batch=3, heads=(1, 2), per_channel=per_channel, dtype=torch.float32
    )
    output, state = reference(*(x.double() for x in given), output_final_state=True, **UNIT)
    pool, slots = torch.zeros(5, 3, 2, 20, 12, device=device), torch.tensor([4, 0, 2])
    options = {"state_pool": pool[:, 1], "state_indices": slots.to(device), **UNIT}
    parts = [
        bt.gated_delta_rule(*(x[:, a:b].to(device) for x in given), **options)
        for a, b in ((0, 10), (10, 10), (10, 11), (11, 12))
    ]
    found = {"output": torch.cat(parts, 1), "state": pool[slots, 1]}
    assert_near(found, {"output": output, "state": state}, torch.float32)
    pool[slots, 1] = 0
    assert not pool.any()


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("trained", [0, 1], ids=["q", "k"])
def test_checkpointing_cannot_advance_a_pool_twice(reentrant, trained):
    given, pool = operands(5, dtype=torch.float32), torch.zeros(2, 1, 16, 8)
    given[trained].requires_grad_()
    layer = partial(bt.gated_delta_rule, state_pool=pool, state_indices=torch.tensor([1]))
    output = checkpoint(layer, *given, use_reentrant=reentrant)
    with pytest.raises(bc.UnsupportedError, match="overwritten 'state_pool'"):
        output.sum().backward()
    torch.testing.assert_close(pool[1:], reference(*given, output_final_state=True)[1])


def test_no_tokens_pass_the_state_on(device):
    start = torch.randn(1, 1, 16, 8, device=device, requires_grad=True)
    given = [x.to(device) for x in operands(0)]
    output, state = bt.gated_delta_rule(*given, initial_state=start, output_final_state=True)
    assert output.shape == (1, 0, 1, 8) and torch.equal(state, start)
    assert torch.equal(torch.autograd.grad(state, start, 2 * start)[0], 2 * start)


@pytest.mark.parametrize(
    ("place", "shape", "message"),
    [
        (1, (1, 4, 2, 8), "'k'"),
        (2, (1, 4, 3, 8), "2 heads, which do not divide the 3"),
        (2, (1, 4, 2, 0), "at least 1"),
        (3, (1, 4, 2, 8), "'g'"),
        (4, (1, 2, 4), "'beta'"),
    ],
)
def test_bad_shapes(place, shape, message):
    given = operands(4, heads=(2, 2))
    given[place] = given[place].new_zeros(shape)
    with pytest.raises(ValueError, match=message):
        bt.gated_delta_rule(*given)


@KERNELS
def test_keys_past_the_limit_are_refused(device):
    with pytest.raises(bc.UnsupportedError, match="at most 256"):
        bt.gated_delta_rule(*(x.to(device) for x in operands(4, 264)))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize(
    ("key_size", "size", "per_channel"),
    [(128, 128, False), (128, 128, True), (64, 256, False), (256, 128, False), (256, 64, True)],
)
def test_a_layer_of_a_model(dtype, key_size, size, per_channel):
    shape = {"batch": 3, "heads": (16, 32), "per_channel": per_channel, "dtype": dtype}
    compare(operands(270, key_size, size, **shape), "cuda:0", "cuda:0", **UNIT)
