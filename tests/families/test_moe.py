"""Each engine of the grouped product in each layout, bad routing, and a whole layer."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing._comparison import default_tolerances

import baracuda_core as bc
import baracuda_torch as bt
from baracuda_core.catalog import find
from baracuda_core.families.moe import experts as stacks
from baracuda_core.families.quant.gguf_blocks import BLOCKS
from conformance.check import check
from conformance.samples import call
from references import moe as reference

ON_TENSOR_CORES = ["simulator", "simulator80", pytest.param("cuda", marks=pytest.mark.gpu)]


def whole_numbers(*shape, dtype=torch.bfloat16):
    """Their sums are exact in float32, so that any error is a wrong element."""
    return torch.randint(-3, 4, shape).to(dtype)


def check_exactly(a, b, ends, device):
    """The product and both gradients, whose operands lie in all three layouts."""
    offs, grad = torch.tensor(ends).int(), whole_numbers(len(a), b.shape[2], dtype=a.dtype)
    y, pullback = bc.vjp("grouped_mm", a.to(device), b.to(device), offs=offs.to(device))
    wide = [x.float().requires_grad_() for x in (a, b)]
    exact = reference.grouped_mm(*wide, offs=offs)
    expected = exact, *torch.autograd.grad(exact, wide, grad.float())
    for ours, theirs in zip((y, *pullback(grad.to(device))), expected, strict=True):
        torch.testing.assert_close(
            torch.from_dlpack(ours).cpu(), theirs.to(a.dtype), rtol=0, atol=0
        )


@pytest.mark.parametrize("backend", ON_TENSOR_CORES)
@pytest.mark.parametrize("ends", [[3, 3, 20], [131, 131, 140]], ids=["few rows", "many rows"])
def test_engines_with_gradients(ends, device):
    a, b = whole_numbers(ends[-1] + 2, 328), whole_numbers(3, 264, 328).mT
    check_exactly(a, b, ends, device)


@pytest.mark.parametrize("backend", ON_TENSOR_CORES)
@pytest.mark.parametrize("columns", [10, 16])
def test_skewed_routing_in_float16(columns, device):
    x = whole_numbers(70, 40, dtype=torch.float16)
    experts = whole_numbers(3, columns, 40, dtype=torch.float16)
    ids = torch.tensor([2, -1]).repeat(70, 1)
    check(find("moe_gemm"), call(x, experts, ids, torch.rand(70, 2)), device=device)


@pytest.mark.parametrize("backend", ON_TENSOR_CORES)
@pytest.mark.parametrize("shared", [False, True], ids=["own weights", "one weight expanded"])
def test_a_group_does_not_see_its_neighbours_rows(shared, device):
    a, b = whole_numbers(100, 24), whole_numbers(1 if shared else 2, 24, 72)
    a[30:40], a[90:] = torch.nan, torch.inf
    offs = torch.tensor([30, 90]).int().to(device)
    y = bc.ops.grouped_mm(
        a.to(device), b.to(device).expand(2, -1, -1), offs=offs, out_dtype="float32"
    )
    expected = [
        a[:30].float() @ b[0].float(),
        a[30:90].float() @ b[-1].float(),
        torch.zeros(10, 72),
    ]
    torch.testing.assert_close(torch.from_dlpack(y).cpu(), torch.cat(expected), equal_nan=True)


def check_gguf(format, x, count, columns, ids, device):
    """To `gguf_matmul`'s tolerance: a unit in the last place of the largest result."""
    experts, weights = (
        reference.gguf_experts(format, count, columns, x.shape[-1]),
        torch.rand(ids.shape),
    )
    y = bc.ops.moe_gemm(*(t.to(device) for t in (x, experts, ids, weights)), format=format)
    expected = reference.gemm(x.double(), experts, ids, weights.double(), format=format)
    rtol, atol = default_tolerances(x.dtype)
    atol += torch.finfo(x.dtype).eps * expected.abs().max().item()
    torch.testing.assert_close(torch.from_dlpack(y).cpu().double(), expected, rtol=rtol, atol=atol)


@pytest.mark.parametrize("backend", ["cpu", *ON_TENSOR_CORES])
@pytest.mark.parametrize(
    ("format", "shape", "dtype"),
    [
        ("Q4_K", (1, 1024), torch.bfloat16),
        ("Q6_K", (21, 3, 256), torch.float16),
        ("Q4_0", (5, 96), torch.bfloat16),
        ("F16", (3, 20), torch.float16),
        ("F16", (3, 20), torch.float32),
    ],
)
def test_gguf_experts_under_skew(format, shape, dtype, device):
    """Experts end inside a tile, one is empty, one has several tiles, and some ids are -1."""
    ids = torch.tensor([3, 3, -1]).repeat(shape[0], 1)
    ids[::2, 1], ids[1::4, 2] = 0, 1
    check_gguf(format, torch.randn(shape).to(dtype), 4, 21, ids, device)


@pytest.mark.parametrize("backend", ON_TENSOR_CORES)
def test_many_rows_of_gguf_experts(device, monkeypatch):
    """Without wgmma, a few experts at a time are decoded."""
    monkeypatch.setattr(stacks, "_SLAB_BYTES", 2 * 24 * 64 * 2)
    ids = torch.randint(-1, 3, (200, 2))
    check_gguf("Q5_0", torch.randn(200, 64).bfloat16(), 3, 24, ids, device)


@pytest.mark.parametrize("backend", ["simulator", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_gguf_experts_on_wgmma_under_skew(device):
    """One expert has several tiles, one is empty, and each ends within its second warpgroup."""
    ids = torch.tensor([3, 3, -1]).repeat(37, 1)
    ids[::2, 1], ids[1::4, 2], ids[2::4, 2] = 0, 1, 3
    check_gguf("Q4_K", torch.randn(37, 512).half(), 4, 75, ids, device)


@pytest.mark.gpu
@pytest.mark.parametrize("format", BLOCKS)
def test_experts_of_every_gguf_format(format):
    check_gguf(format, torch.randn(7, 512).bfloat16(), 5, 50, torch.randint(5, (7, 2)), "cuda:0")


@pytest.mark.gpu
@pytest.mark.parametrize("tokens", [1, 40, 400, 900])
def test_deep_gguf_experts(tokens):
    ids = torch.rand(tokens, 8).topk(2).indices
    check_gguf("Q4_K", torch.randn(tokens, 4096).half(), 8, 136, ids, "cuda:0")


def test_blocks_need_their_format():
    x, experts, ids = torch.ones(1, 32), torch.ones(2, 3, 18).byte(), torch.zeros(1, 1).int()
    with pytest.raises(TypeError, match="name the 'format'"):
        bt.moe_gemm(x, experts, ids)
    with pytest.raises(ValueError, match="whole blocks of Q8_0"):
        bt.moe_gemm(x, experts, ids, format="Q8_0")


def test_more_groups_than_a_warp_has_lanes(device):
    ends = torch.randint(50, (70,)).sort().values.int()
    check(
        find("grouped_mm"),
        call(torch.randn(50, 4), torch.randn(70, 4, 4), offs=ends),
        device=device,
    )


@pytest.mark.parametrize("ends", [[5, 3], [-1, 3], [2, 9], [-(2**31), 2**31 - 1]])
@pytest.mark.parametrize("b_shape", [(2, 8, 8), (8, 8)])
def test_bad_offsets_are_reported(ends, b_shape, device):
    a, b = torch.ones(8, 8, device=device), torch.ones(b_shape, device=device)
    with pytest.raises(ValueError, match="grouped_mm: 'offs'"):
        bc.ops.grouped_mm(a, b, offs=torch.tensor(ends, dtype=torch.int32, device=device))
        bc.synchronize()


@pytest.mark.parametrize("bad", [-2, 4, 2**32])
def test_bad_indices_are_reported(bad, device):
    x, indices = (
        torch.ones(4, 8, device=device),
        torch.tensor([[0], [bad], [1], [1]], device=device),
    )
    for name, args in ("moe_permute", (indices, 4)), ("moe_unpermute", (indices,)):
        with pytest.raises(IndexError, match=name):
            getattr(bc.ops, name)(x, *args)
            bc.synchronize()


def faulty(name, *args, out, **kwargs):
    """What a call that meets bad data leaves in `out`."""
    with pytest.raises(bc.BaracudaError, match=name):
        getattr(bc.ops, name)(*args, **kwargs, out=out)
        bc.synchronize()
    return out


@pytest.mark.parametrize("backend", ON_TENSOR_CORES)
@pytest.mark.parametrize(
    ("rows", "b_shape", "ends"),
    [
        (150, (2, 8, 8), [140, 3]),
        (8, (40, 8, 8), [1] * 39 + [9]),
        (8, (8, 8), [-1, 3]),
    ],
    ids=["many rows", "a late group", "the summed axis"],
)
def test_bad_offsets_give_nan(rows, b_shape, ends, device):
    a, b = (torch.ones(shape, device=device).bfloat16() for shape in ((rows, 8), b_shape))
    out = a.new_zeros((rows, 8) if b.ndim == 3 else (len(ends), rows, 8))
    offs = torch.tensor(ends, device=device).int()
    assert faulty("grouped_mm", a, b, offs=offs, out=out).isnan().all()


@pytest.mark.parametrize("backend", ON_TENSOR_CORES)
@pytest.mark.parametrize(("tokens", "format"), [(3, None), (70, None), (3, "Q8_0"), (200, "Q8_0")])
def test_a_bad_expert_gives_nan_and_none_gives_zeros(tokens, format, device):
    x, ids = torch.ones(tokens, 32).bfloat16(), torch.randint(2, (tokens, 2))
    experts = reference.gguf_experts(format, 2, 8, 32) if format else x.new_ones(2, 8, 32)
    ids[0, 1], ids[1, 0], ids[2, 1] = 2, -1, -2
    given = (t.to(device) for t in (x, experts, ids))
    y = faulty("moe_gemm", *given, format=format, out=x.new_ones(tokens, 2, 8, device=device)).cpu()
    assert torch.equal(y.isnan(), ((ids == 2) | (ids == -2))[..., None].expand_as(y))
    assert not y[1, 0].any()


@pytest.mark.parametrize("backend", ["simulator", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_bad_expert_reaches_its_token_through_the_permutation(device):
    x, ids = torch.ones(3, 8, device=device), torch.tensor([[0], [7], [-1]], device=device)
    out = [torch.zeros_like(x), ids.new_zeros(3).int(), ids.int()]
    rows, _, permutation = faulty("moe_permute", x, ids, 2, out=out)
    y = faulty("moe_unpermute", torch.ones_like(x), permutation, out=torch.zeros_like(x))
    assert y.isnan().all(1).tolist() == rows.isnan().all(1).tolist() == [False, True, False]


@pytest.mark.parametrize("fused", [False, True])
def test_a_layer_trains_its_router_and_its_experts(fused, device):
    x, router, experts = sources = [
        torch.randn(shape, device=device, requires_grad=True)
        for shape in [(9, 8), (4, 8), (4, 8, 8)]
    ]
    ids, weights = bt.moe_topk_routing(x @ router.T, 2)
    if fused:
        y = bt.moe_gemm(x, experts, ids, weights).sum(1)
    else:
        rows, offsets, permutation = bt.moe_permute(x, ids, 4)
        y = bt.moe_unpermute(
            bt.grouped_mm(rows, experts.mT, offs=offsets[1:]), permutation, weights
        )
    top, grad = (x @ router.T).topk(2), torch.randn_like(y)
    plain = torch.einsum("tk,tkni,ti->tn", top.values.softmax(1), experts[top.indices], x)
    ours, expected = (torch.autograd.grad(result, sources, grad) for result in (y, plain))
    torch.testing.assert_close(ours, expected, rtol=1e-4, atol=1e-4)


def test_a_row_that_many_tokens_take_sums_its_gradient_in_float32(device):
    """bfloat16 stops counting ones at 256."""
    rows = torch.ones(1, 8, device=device).bfloat16().requires_grad_()
    bt.moe_unpermute(rows, torch.zeros(600, 1, device=device).int()).sum().backward()
    assert rows.grad.eq(600).all()


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_long_pipeline_is_exact(dtype):
    a, b = (whole_numbers(*shape, dtype=dtype) for shape in [(5000, 1096), (4, 2056, 1096)])
    check_exactly(a, b.mT, [2300, 2301, 4000, 4990], "cuda:0")


@pytest.mark.gpu
def test_a_captured_layer_follows_new_routing():
    x, logits, up, down = (
        torch.randn(shape, device="cuda") / 4
        for shape in [(100, 64), (100, 8), (8, 96, 64), (8, 64, 96)]
    )

    def layer():
        ids, weights = bt.moe_topk_routing(logits, 2)
        rows, offsets, permutation = bt.moe_permute(x, ids, 8)
        hidden = F.silu(bt.grouped_mm(rows, up.mT, offs=offsets[1:]))
        return bt.moe_unpermute(
            bt.grouped_mm(hidden, down.mT, offs=offsets[1:]), permutation, weights
        )

    layer()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = layer()
    logits.normal_()
    graph.replay()
    top = logits.topk(2)
    every = F.silu(x.double() @ up.double().mT) @ down.double().mT
    chosen = every[top.indices, torch.arange(100, device="cuda")[:, None]]
    torch.testing.assert_close(y, (chosen * top.values.softmax(1)[..., None]).sum(1).float())
