"""Scores so large that their log-sum-exp, or a fused multiply-add, rounds by more than 1.

Only a GPU fuses, so only there do the cases on huge inputs show all that they guard against.
"""

from unittest import mock

import pytest
import torch
import torch.nn.functional as F

import baracuda_core as bc
import baracuda_torch as bt
from baracuda_core.backends import serving_host
from baracuda_core.backends.simulator import HOPPER, Simulator
from baracuda_core.families.attention import cudnn
from baracuda_core.schedules.formulas import elementwise
from references import attention_prefill, attention_state

BF16 = torch.bfloat16
GPU = pytest.mark.gpu
EACH_SKU = pytest.mark.parametrize(
    ("backend", "prefer"),
    [
        ("cpu", None),
        ("simulator", None),
        ("simulator80", None),
        pytest.param("cuda", "kernel", marks=GPU),
        pytest.param("cuda", "cudnn", marks=GPU),
    ],
)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_near(found, wanted, share=2e-2):
    limit = share * wanted.abs().max().item()
    torch.testing.assert_close(found.cpu().double(), wanted.double(), rtol=0, atol=limit)


def compare(ours, exact, tensors, device, wrt, share=2e-2):
    """The results, and the gradients of the tensors numbered in `wrt`."""
    sides = []
    for function, to in (ours, device), (exact, torch.float64):
        inputs = [t.detach().to(to).requires_grad_() for t in tensors]
        y = function(*inputs)
        grad = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(BF16).to(y)
        grads = torch.autograd.grad(y, inputs, grad) if wrt else ()
        assert all(g.isfinite().all() for g in grads)
        sides.append([y.detach(), *(grads[i] for i in wrt)])
    for found, wanted in zip(*sides):
        assert_near(found, wanted, share)


def huge(*shape):
    """Small integers times 2^15: products are exact in any order, and some tie."""
    return (torch.randint(-3, 4, shape) * 2.0**15).to(BF16)


def tied(*shape, sign=1):
    """Keys in a few classes, each with one huge score."""
    return (sign * huge(*shape[:-2], 3, shape[-1]).abs())[..., torch.arange(shape[-2]) % 3, :]


@pytest.mark.parametrize(
    ("dtype", "low"),
    [(torch.float32, -1e9), (torch.float64, -1e300), (BF16, torch.finfo(BF16).min), (BF16, -1e9)],
)
def test_a_row_masked_by_a_finite_number(device, dtype, low):
    """The mask swallows the row's scores, so the row takes the mean of the values."""
    q, k, v = (torch.randn(1, 2, n, 8).to(dtype) for n in (3, 70, 70))
    mask = torch.randn(3, 70).to(dtype)
    mask[1] = low

    def exact(q, k, v, mask):
        scores = q @ k.mT * 8**-0.5 + mask
        swallowed = torch.tensor([[False], [True], [False]])
        return torch.where(swallowed, scores - scores.detach(), scores).softmax(-1) @ v

    share = 2e-2 if dtype is BF16 else 1e-5
    compare(bt.scaled_dot_product_attention, exact, (q, k, v, mask), device, range(4), share)


def test_forward_mode_on_a_row_masked_by_a_finite_number():
    q, k, v, tangent = torch.randn(4, 1, 1, 5, 8)
    mask = torch.full((5, 5), -1e9)
    _, found = torch.func.jvp(
        lambda v: bt.scaled_dot_product_attention(q, k, v, mask), (v,), (tangent,)
    )
    torch.testing.assert_close(found, tangent.mean(2, True).expand_as(found))


@EACH_SKU
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("keys", ["distinct", "tied", "negative"])
def test_prefill_of_huge_inputs(device, prefer, keys, causal):
    shape = 1, 2, 150, 64
    q, v = huge(*shape).abs(), torch.randn(shape).to(BF16)
    q[:, :, 70:140] *= 2.0**-34  # ordinary rows, beside the huge ones and in tiles of their own
    k = huge(*shape) if keys == "distinct" else tied(*shape, sign=1 if keys == "tied" else -1)
    options = {"is_causal": causal, "scale": 0.11}

    def ours(*qkv):
        preference = prefer and bc.Preference(prefer)
        return bt.scaled_dot_product_attention(*qkv, **options, prefer=preference)

    def exact(q, k, v):
        return attention_prefill.flash_attention(q, k, v, causal, scale=0.11)[0]

    compare(ours, exact, (q, k, v), device, [2] if keys == "distinct" else [1, 2])


@GPU
@pytest.mark.parametrize("size", [64, 128])
def test_huge_inputs_at_a_size_that_cudnn_takes(size):
    q, k, v = huge(2, 8, 2048, size), tied(2, 8, 2048, size), torch.randn(2, 8, 2048, size).to(BF16)

    def exact(*qkv):
        return F.scaled_dot_product_attention(*(x.cuda() for x in qkv), is_causal=True).cpu()

    compare(lambda *x: bt.flash_attention(*x, True)[0], exact, (q, k, v), "cuda", [1, 2])


@GPU
@pytest.mark.parametrize("prefer", ["kernel", "cudnn"])
def test_inexact_huge_products_agree_among_the_kernels(prefer):
    """Each weight is 0 or 1, if every kernel rounds a score alike: dv sums to the sum of dy."""
    q, k, v = (x.requires_grad_() for x in (torch.randn(3, 2, 4, 300, 128) * 1e5).to("cuda", BF16))
    y, _ = bt.flash_attention(q, k, v, True, prefer=bc.Preference(prefer))
    grads = torch.autograd.grad(y, (q, k, v), torch.ones_like(y))
    assert all(x.isfinite().all() for x in (y, *grads))
    assert_near(grads[2].double().sum(2), torch.full((2, 4, 128), 300.0), 1e-2)


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        (torch.float32, {}),
        (BF16, {"softcap": 2.0**60}),
        (BF16, {"alibi_slopes": torch.zeros(1)}),
        (BF16, {"mask": torch.arange(70) % 5 > 0}),
    ],
)
def test_variants_on_huge_inputs(device, dtype, options):
    tensors = [x.to(dtype) for x in (huge(1, 1, 9, 8), tied(1, 1, 70, 8), torch.randn(1, 1, 70, 8))]
    moved = {name: x.to(device) if torch.is_tensor(x) else x for name, x in options.items()}
    compare(
        lambda *qkv: bt.flash_attention(*qkv, **moved)[0],
        lambda *qkv: attention_prefill.flash_attention(*qkv, **options)[0],
        tensors,
        device,
        [1, 2],
    )


@pytest.mark.parametrize("dtype", [BF16, torch.float32])
@pytest.mark.parametrize("name", ["decode", "paged_decode", "mla_decode", "cascade"])
def test_one_query_among_huge_keys(device, name, dtype):
    """The keys are split into parts with unequal numbers of the winners."""
    q, k, v = huge(1, 4, 64), tied(1, 1, 700, 64), torch.randn(1, 1, 700, 64)
    k[:, :, 100:600] = k[:, :, :1]
    q, k, v = (x.to(dtype) for x in (q, k, v + torch.linspace(-2, 2, 700)[:, None]))
    if name == "mla_decode":
        q[..., :32], k[..., :32] = 0, v[..., :32] / 2**20
        v = k[..., :32]
    wanted = (q.double() @ k[0].double().mT * 0.11).softmax(-1) @ v[0].double()
    q, k, v = (x.to(device) for x in (q, k, v))
    paging = torch.arange(70, device=device)[None], torch.tensor([700], device=device)
    k_pages, v_pages = (x.reshape(70, 10, 1, -1) for x in (k, v))
    given, options = {
        "decode": ((k, v), {}),
        "paged_decode": ((k_pages, v_pages, *paging), {}),
        "mla_decode": ((k_pages[:, :, 0], *paging), {"latent_size": 32}),
        "cascade": ((k[0, :, :90], v[0, :, :90], k[:, :, 90:], v[:, :, 90:]), {}),
    }[name]
    assert_near(getattr(bt, f"{name}_attention")(q, *given, scale=0.11, **options), wanted)


def test_merging_many_parts_with_one_huge_lse(device):
    parts, lses = torch.randn(19, 2, 8).to(device), torch.full((19, 2), -1e9, device=device)
    output, _ = bt.merge_attention_states([*parts.requires_grad_()], [*lses])
    torch.testing.assert_close(output, parts.mean(0))
    torch.testing.assert_close(torch.autograd.grad(output.sum(), parts)[0], parts * 0 + 1 / 19)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("dim", [0, 1])
def test_softmax_of_huge_ties(device, name, dim):
    x = (torch.randint(-1, 1, (70, 70)) * 2e9 + 1.1e10).float()
    x[0], x[:, 0] = -1e9, -1e9

    def on(module):
        return lambda x: getattr(module, name)(x, dim).clamp(min=-99)

    compare(on(bt), on(F), [x], device, [0], 1e-5)


def test_sinkhorn_with_a_row_and_a_column_masked_by_a_finite_number(device):
    """Scaling a column changes nothing, and nor does scaling a row once the iteration settles."""
    x, gates, res = torch.randn(2, 4, 8), torch.randn(4), torch.zeros(2, 4, 4)
    wanted = attention_state.hyper_connection(x, gates, gates, res)
    res[0, :, 1], res[1, 2] = -1e9, -1e9
    found = bt.hyper_connection(*(t.to(device) for t in (x, gates, gates, res)))
    assert_near(found, wanted, 1e-5)


@pytest.mark.parametrize("lse", [3.0, 0.0, -2e3, torch.inf])
def test_our_kernels_stand_by_after_cudnn(monkeypatch, lse):
    """A stand-in for cuDNN fills all that it writes with `lse`, which only 3 could truly be."""

    def add_graph(p, dtype, describe):
        graph = mock.Mock()
        graph.nodes.sdpa.return_value, graph.nodes.sdpa_backward.return_value = [0] * 2, [0] * 3
        graph.output = lambda _, ref: elementwise(p, "x", ref, x=lse)
        describe(graph)

    monkeypatch.setattr(cudnn, "add_graph", add_graph)
    monkeypatch.setattr(cudnn, "_MIN_WORK", 0)
    monkeypatch.setattr(cudnn.hopper, "WIDEST", 0)
    monkeypatch.setattr(Simulator, "runs", lambda self, backend, others: backend != "numpy")
    q, k, v = huge(1, 4, 150, 64), tied(1, 2, 150, 64), torch.randn(1, 2, 150, 64).to(BF16)
    with serving_host(Simulator(HOPPER._replace(processors=3))):
        if lse == 3:
            y, _ = bt.flash_attention(q.requires_grad_(), k, v, True)
            assert y.eq(3).all() and torch.autograd.grad(y.sum(), q)[0].eq(3).all()
        else:
            compare(
                lambda *qkv: bt.flash_attention(*qkv, True)[0],
                lambda *qkv: attention_prefill.flash_attention(*qkv, True)[0],
                (q, k, v),
                "cpu",
                [1, 2],
            )
