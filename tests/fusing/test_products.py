"""Products with pointwise ops as their epilogue, against float64."""

import pytest
import torch
import torch.nn.functional as F

import baracuda_core as bc
import baracuda_torch as bt
from baracuda_core import _native
from baracuda_core.schedules.product import dense
from baracuda_core.schedules.product.tiling import Tiling

ON_HOPPER = ["simulator", pytest.param("cuda", marks=pytest.mark.gpu)]
OURS = bc.Preference(backend="kernel")
M, N, K = 264, 208, 72


def halves(y):
    a, b = y.chunk(2, -1)
    return a * b


# A function of (namespace, *tensors), their shapes, and whether its forward pass is one product.
CASES = {
    "bias and GELU": (lambda f, x, w, b: f.gelu(f.linear(x, w, b)), [(M, K), (N, K), (N,)], True),
    "a residual, scales and a number": (
        lambda f, x, w, r, s, t: r + 0.3 * s * t * (x @ w),
        [(2, M // 2, K), (K, N), (2, M // 2, N), (2, M // 2, 1), (N,)],
        True,
    ),
    "a gate of two weights": (
        lambda f, x, g, u: f.silu(f.linear(x, g)) * f.linear(x, u),
        [(M, K), (N, K), (N, K)],
        True,
    ),
    "a gate of halves": (
        lambda f, x, w, b: halves(f.linear(x, w, b)),
        [(M, K), (2 * N, K), (2 * N,)],
        True,
    ),
    "a gate of interleaved columns": (
        lambda f, x, w, b: f.silu((y := f.linear(x, w, b).detach())[:, ::2]) * (1 + y[:, 1::2]),
        [(M, K), (2 * N, K), (2 * N,)],
        True,
    ),
    "a scale for each of a batch": (
        lambda f, x, w, s: f.linear(x, w) * s,
        [(2, 128, K), (N, K), (2, 1, N)],
        True,
    ),
    "a batch of products": (
        lambda f, a, b, c: (a.mT @ b).tanh() - c,
        [(2, K, 128), (2, K, N), (128, N)],
        True,
    ),
    "the product too, and a cast": (
        lambda f, x, w: ((y := f.linear(x, w)), y.float() * y.sigmoid()),
        [(M, K), (N, K)],
        True,
    ),
    "its own factors and addend": (
        lambda f, x, w, c: f.addmm(c, x, w, beta=0.5, alpha=2).relu(),
        [(M, K), (K, N), (N,)],
        True,
    ),
    "its transpose too": (lambda f, x, w: (y := x @ w) + y.T, [(N, K), (K, N)], False),
    "another row": (lambda f, x, w: (y := x @ w)[1:] - y[:-1], [(M, K), (K, N)], False),
    "one column for all": (lambda f, x, w: (y := x @ w) - y[:, :1], [(M, K), (K, N)], False),
    "a part, and the whole": (
        lambda f, x, w: ((y := x @ w)[:, :104].relu(), y),
        [(M, K), (K, N)],
        False,
    ),
    "an earlier reader": (
        lambda f, x, w, v: (y := x @ w) * (y @ v / 16).sigmoid(),
        [(M, K), (K, N), (N, N)],
        False,
    ),
}


class Torch:
    gelu, silu, linear, addmm = map(staticmethod, (F.gelu, F.silu, F.linear, torch.addmm))


@pytest.fixture
def always(monkeypatch):
    """However small the product is."""
    monkeypatch.setattr(dense, "_LAUNCH", 1e9)
    _native.clear_plans()
    yield monkeypatch
    _native.clear_plans()


def tensors(shapes, dtype=torch.bfloat16):
    return [(torch.randn(shape) / (3 if K in shape else 1)).to(dtype) for shape in shapes]


def listed(results):
    return list(results) if isinstance(results, tuple) else [results]


def assert_near(ours, exact, ulps=1):
    largest = exact.abs().max().item() * torch.finfo(torch.bfloat16).eps
    torch.testing.assert_close(ours.cpu().double(), exact, rtol=0, atol=ulps * largest)


@pytest.mark.parametrize("backend", ON_HOPPER)
@pytest.mark.parametrize("name", CASES)
def test_values_and_launches(name, device, always):
    function, shapes, is_one = CASES[name]
    given, fused = tensors(shapes), bt.fuse(lambda *xs: function(bt, *xs))
    launches = fused.explain(*given, arch="sm_90a").launches
    assert (len(launches) == 1 and launches[0].startswith("dense_product")) == is_one, launches
    exact = listed(function(Torch, *(x.double() for x in given)))
    for ours, theirs in zip(listed(fused(*(x.to(device) for x in given))), exact, strict=True):
        assert_near(ours, theirs.double())


def gated(f, x, gate, up, down):
    return f.linear(f.silu(f.linear(x, gate)) * f.linear(x, up), down)


@pytest.mark.parametrize("backend", ON_HOPPER)
@pytest.mark.parametrize("way", ["fuse", "gated_mlp"])
def test_a_gated_mlp_forward_and_backward(way, device, always):
    given, grad = tensors([(M, K), (N, K), (N, K), (K, N)]), torch.randn(M, K).bfloat16()
    function = bt.fuse((lambda *xs: gated(bt, *xs)) if way == "fuse" else bt.gated_mlp)
    report = function.explain(*given, arch="sm_90a")
    for launches in (report.launches, report.backward_launches):
        assert sum(name.startswith("dense_product") for name in launches) >= 1, launches
        assert not any(name.startswith("map") for name in launches), launches
    ours = [x.to(device).requires_grad_() for x in given]
    wide = [x.detach().double().requires_grad_() for x in given]
    y, exact = function(*ours), gated(Torch, *wide)
    assert_near(y.detach(), exact.detach(), 2)
    found = torch.autograd.grad(y, ours, grad.to(device))
    for pair in zip(found, torch.autograd.grad(exact, wide, grad.double())):
        assert_near(*pair, 2)


@pytest.mark.parametrize("backend", ON_HOPPER)
@pytest.mark.parametrize(
    ("tiling", "transposed"),
    [
        (Tiling(64, 256, cluster=(2, 1)), (False, False)),
        (Tiling(128, 192, ping_pong=True, cluster=(2, 1)), (True, True)),
        (Tiling(128, 128, ping_pong=True, cluster=(1, 2)), (True, False)),
    ],
    ids=["cooperative", "ping-pong", "sharing rows"],
)
def test_every_element_is_exact_across_tiles(tiling, transposed, device, always):
    """Blocks take several tiles, of more steps than there are stages; every edge is ragged."""
    always.setattr(dense, "_tiling", lambda *_: tiling)
    x, w, r = (torch.randint(-2, 3, s).half() for s in ((520, 456), (392, 456), (520, 392)))
    x, w = (t.T.contiguous().T if flip else t for t, flip in zip((x, w), transposed))
    y = bt.linear_residual(*(t.to(device) for t in (x, w, w[:, 0], r)), prefer=OURS)
    assert torch.equal(y.cpu().float(), F.linear(x.float(), w.float(), w[:, 0].float()) + r)


@pytest.mark.parametrize("backend", ON_HOPPER)
def test_operands_that_tma_cannot_take(device):
    x, w = (torch.randint(-2, 3, s).bfloat16() for s in ((2, 33, 21), (21, 70)))
    y = bt.matmul(x.to(device), w.to(device)[:, 1::2], prefer=OURS)
    assert torch.equal(y.cpu().float(), x.float() @ w[:, 1::2].float())


@pytest.mark.parametrize(
    ("rows", "depth", "arch", "is_ours"),
    [(8192, 768, "sm_90a", True), (32, 8192, "sm_90a", False), (8192, 768, "sm_80", False)],
)
def test_the_library_keeps_what_it_does_faster(rows, depth, arch, is_ours):
    specs = bc.Spec((rows, depth), "bfloat16"), bc.Spec((3072, depth), "bfloat16")
    for function in (
        lambda x, w: bc.ops.gelu(bc.ops.linear(x, w)),
        lambda x, w: bc.ops.linear_activation(x, w, None, "silu"),
    ):
        first, *_ = bc.fuse(function).explain(*specs, arch=arch).launches
        assert first.startswith("dense_product") == is_ours
