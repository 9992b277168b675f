"""Dense attention through cuDNN."""

import pytest
import torch
import torch.nn.functional as F

import baracuda_core as bc
import baracuda_torch as bt

pytestmark = pytest.mark.gpu
CUDNN = bc.Preference("cudnn")


def operands(queries, keys, heads, key_heads, size, dtype=torch.bfloat16):
    """Stored with the heads inside the length, as a projection leaves them."""
    shapes = (queries, heads), (keys, key_heads), (keys, key_heads)
    return [
        torch.randn(2, *shape, size, dtype=dtype, device="cuda").transpose(1, 2).requires_grad_()
        for shape in shapes
    ]


def assert_close_with_gradients(found, wanted, inputs):
    grad = torch.randn_like(found)
    sides = ((y, *torch.autograd.grad(y, inputs, grad.to(y.dtype))) for y in (found, wanted))
    for a, b in zip(*sides, strict=True):
        limit = 2 * torch.finfo(found.dtype).eps * b.abs().max().item()
        torch.testing.assert_close(a.double(), b.double(), rtol=0, atol=limit)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("sizes", [(256, 256, 4, 4, 128), (200, 333, 4, 1, 64)])
def test_scaled_dot_product(sizes, dtype, causal):
    inputs, options = operands(*sizes, dtype), {"is_causal": causal, "enable_gqa": True}
    found = bt.scaled_dot_product_attention(*inputs, **options, prefer=CUDNN)
    wanted = F.scaled_dot_product_attention(*(x.double() for x in inputs), **options)
    assert_close_with_gradients(found, wanted, inputs)


def test_the_last_query_stands_at_the_last_key():
    inputs = operands(128, 320, 2, 2, 64)
    (q, k, v), hidden = (x.double() for x in inputs), torch.ones(128, 320).triu(193).bool()
    scores = (0.2 * q @ k.mT).masked_fill(hidden.cuda(), -torch.inf)
    found, lse = bt.flash_attention(*inputs, True, scale=0.2, prefer=CUDNN)
    torch.testing.assert_close(lse, scores.logsumexp(-1).float(), rtol=1e-4, atol=1e-4)
    assert_close_with_gradients(found, scores.softmax(-1) @ v, inputs)


def test_lengths_that_keep_changing_go_to_our_own_kernel():
    def backend(length, **options):
        q, x = (bc.Spec((16, 7, n, 128), "bfloat16", device="cuda") for n in (64, length))
        return bc.plan("flash_attention", q, x, x, **options).sku.backend

    large = "cudnn" if torch.cuda.get_device_capability() >= (9, 0) else "kernel"
    assert [backend(length) for length in range(1500, 1512)] == [large] * 8 + ["kernel"] * 4
    assert [backend(1500), backend(1511, prefer=CUDNN)] == [large, "cudnn"]
    assert backend(1500, prefer=bc.Preference(deterministic=True)) == "kernel"


def test_it_is_chosen_only_where_it_gains():
    def backend(length, **options):
        x = bc.Spec((4, 8, length, 128), "bfloat16", device="cuda")
        return bc.plan("flash_attention", x, x, x, **options).sku.backend

    large = "cudnn" if torch.cuda.get_device_capability() > (9, 0) else "kernel"
    assert [backend(2048), backend(64), backend(2048, softcap=5.0)] == [large, "kernel", "kernel"]
