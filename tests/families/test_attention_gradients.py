"""FP8 pages, block-sparse attention and merged states, with their gradients in each framework."""

import pytest
import torch
from torch.testing import assert_close

import baracuda_torch as bt
from baracuda_core.catalog import find
from conformance import runners
from conformance.check import check
from conformance.samples import call
from references import attention_prefill

GPU = pytest.mark.gpu
FRAMEWORKS = pytest.mark.parametrize(
    ("backend", "runner"),
    [
        *(("cpu", runner) for runner in (runners.core, runners.pytorch, runners.jitted)),
        ("cpu", runners.compiled),
        ("simulator", runners.pytorch),
        ("simulator80", runners.pytorch),
        *(pytest.param("cuda", r, marks=GPU) for r in (runners.pytorch, runners.cupy_arrays)),
    ],
)


@pytest.mark.parametrize(
    "backend", ["cpu", "simulator", "simulator80", pytest.param("cuda", marks=GPU)]
)
@pytest.mark.parametrize(
    ("dtype", "stored", "size"),
    [(torch.bfloat16, torch.float8_e4m3fn, 64), (torch.float32, torch.float8_e5m2, 20)],
)
def test_fp8_pages(device, dtype, stored, size):
    """Page 0 is in no sequence's table, and holds NaN."""
    q, pages = torch.randn(40, 4, size).to(dtype), (torch.randn(2, 13, 16, 2, size) * 20).to(stored)
    pages[:, 0] = torch.nan
    offsets, table = torch.tensor([0, 33, 40]), torch.randperm(12).view(2, 6) + 1
    scales, cotangent = torch.tensor([0.04, 0.3]), torch.randn(q.shape).to(dtype)

    def run(function, q, pages, scales):
        q, scales = (x.detach().requires_grad_() for x in (q, scales))
        indices = [x.to(q.device) for x in (offsets, table, torch.tensor([90, 17]))]
        y, lse = function(
            q, indices[0], *pages, *indices[1:], True, k_scale=scales[0], v_scale=scales[1]
        )
        return y, lse, *torch.autograd.grad(y, (q, scales), cotangent.to(y))

    found = run(bt.paged_attention, *(x.to(device) for x in (q, pages, scales)))
    wanted = run(
        attention_prefill.paged_attention, *(x.double().nan_to_num() for x in (q, pages, scales))
    )
    for x, y in zip(found, wanted, strict=True):
        error = 2**-6 if dtype is torch.bfloat16 else 1e-5
        assert_close(x.cpu().double(), y, rtol=0, atol=error * y.abs().max().item())


def test_scales_of_pages_may_be_numbers():
    q, pages = torch.ones(1, 1, 16), torch.ones(1, 2, 1, 16).to(torch.float8_e4m3fn)
    given = q, torch.tensor([0, 1]), pages, pages, torch.tensor([[0]]), torch.tensor([1])
    for k_scale, v_scale in (0.5, 3), (2, 0.25):
        y, lse = bt.paged_attention(*given, k_scale=k_scale, v_scale=v_scale)
        assert (y.unique().tolist(), lse.item()) == ([v_scale], 4 * k_scale)
    assert bt.paged_attention(*given).lse.item() == 4
    with pytest.raises(TypeError, match="paged_attention: 'v_pages' is float32"):
        bt.paged_attention(*given[:3], pages.float(), *given[4:])


@FRAMEWORKS
def test_block_sparse_gradients(device, runner):
    """Some queries see no key, some keys have no query, and some tiles are empty or full."""
    q, k, v = (torch.randn(1, h, n, 32).bfloat16() for h, n in ((2, 300), (1, 400), (1, 400)))
    blocks = torch.rand(2, 5, 4) < 0.6
    blocks[:, 1], blocks[:, :, 2], blocks[0, 2:, 0] = False, False, True
    check(find("block_sparse_attention"), call(q, k, v, blocks, (64, 128)), runner, device)


@FRAMEWORKS
@pytest.mark.parametrize("count", [2, 10])
def test_gradients_of_merged_states(device, runner, count):
    """Row 0 has no keys at all, row 1 has none in its first part, and row 2 has equal lses."""
    parts, lses = torch.randn(count, 5, 8), torch.randn(count, 5) * 4
    lses[:, 0], lses[0, 1], lses[:, 2] = -torch.inf, -torch.inf, 1.5
    parts[lses == -torch.inf] = torch.nan
    cotangents = [torch.randn(5, 8), torch.randn(5)]
    outcome = runner(find("merge_attention_states"), call([*parts], [*lses]), device)

    exact = [
        x[:, 1:].double().nan_to_num(0, neginf=-torch.inf).requires_grad_() for x in (parts, lses)
    ]
    wanted = (exact[1].softmax(0)[..., None] * exact[0]).sum(0), exact[1].logsumexp(0)
    grads = torch.autograd.grad(wanted, exact, [c[1:].double() for c in cotangents])
    found = outcome.pullback(cotangents)
    assert not outcome.outputs[0][0].any() and outcome.outputs[1][0] == -torch.inf
    assert not any(grad[0].any() for grad in found)
    found = [x[1:].double() for x in (*outcome.outputs, *found)]
    assert_close(found, [*wanted, *grads[0], *grads[1]], rtol=0, atol=1e-5)
