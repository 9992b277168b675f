"""The tensor-core kernels in each variant and head size, and attention's hard cases."""

import pytest
import torch

import baracuda_core as bc
import baracuda_torch as bt
from baracuda_core.base import dtypes
from baracuda_core.catalog import find
from conformance.check import check
from conformance.samples import call, own_samples
from references.attention_prefill import paged_attention

KERNELS = pytest.mark.parametrize(
    "backend", ["simulator", "simulator80", pytest.param("cuda", marks=pytest.mark.gpu)]
)


def qkv(queries, keys, size, v_size=None, heads=1):
    shapes = (queries, size), (keys, size), (keys, v_size or size)
    return [torch.randn(1, heads, *shape).bfloat16() for shape in shapes]


@KERNELS
@pytest.mark.parametrize(("size", "v_size"), [(64, 64), (128, 128), (192, 128), (256, 256)])
def test_head_sizes(device, size, v_size):
    check(find("flash_attention"), call(*qkv(130, 150, size, v_size), True), device=device)


@KERNELS
def test_the_widest_float64_heads(device):
    operands = (x.double() for x in qkv(20, 27, 256))
    check(find("flash_attention"), call(*operands, True), device=device)


@KERNELS
@pytest.mark.parametrize("name", ["flash_attention", "scaled_dot_product_attention"])
def test_variants_on_tensor_cores(device, name):
    for sample in own_samples(find(name), dtypes.bfloat16)[1:]:
        check(find(name), sample, device=device)


@pytest.mark.gpu
@pytest.mark.parametrize("window", [(-1, -1), (-1, 0), (300, 0)])
def test_long_sequences(window):
    check(
        find("flash_attention"),
        call(*qkv(1100, 1333, 128, heads=2), window=window),
        device="cuda:0",
    )


@pytest.mark.parametrize("additive", [False, True])
def test_a_query_whose_keys_are_all_masked(device, additive):
    q, k, v = (x.to(device).requires_grad_() for x in qkv(3, 5, 8))
    mask = torch.ones(3, 5, dtype=torch.bool, device=device)
    mask[1] = False
    y = bt.scaled_dot_product_attention(q, k, v, mask.bfloat16().log() if additive else mask)
    assert not y[0, 0, 1].any()
    assert all(grad.isfinite().all() for grad in torch.autograd.grad(y.sum(), (q, k, v)))


def test_nan_past_a_length_never_arrives(device):
    q, k, v = (x.to(device) for x in qkv(2, 20, 8))
    k[:, :, 11:], v[:, :, :11], v[:, :, 11:] = torch.nan, 0.75, torch.nan
    y, _ = bt.flash_attention(q, k, v, lengths=torch.tensor([11], device=device))
    assert y.unique().tolist() == [0.75]


def test_a_page_out_of_range(device):
    q, pages = torch.ones(1, 1, 8, device=device), torch.ones(2, 4, 1, 8, device=device)
    offsets, table, lengths = (torch.tensor(x, device=device) for x in ([0, 1], [[0, 2]], [6]))
    with pytest.raises(IndexError, match="paged_attention: the page table holds 2"):
        bt.paged_attention(q, offsets, pages, pages, table, lengths)
        bc.synchronize()


@pytest.mark.gpu
def test_more_than_65535_heads():
    q = torch.randn(70_000, 1, 2, 8, dtype=torch.float16, device="cuda")
    assert bt.scaled_dot_product_attention(q, q, torch.ones_like(q)).sub(1).abs().max() < 2e-3


def test_errors():
    q, k, v = qkv(2, 3, 8, heads=2)
    with pytest.raises(ValueError, match=r"flash_attention: 'k' .* do not go with 'q'"):
        bt.flash_attention(q, k[..., :4], v)
    with pytest.raises(ValueError, match="flash_attention: 'window'"):
        bt.flash_attention(q, k, v, window=3)
    with pytest.raises(TypeError, match="scaled_dot_product_attention: 'value' is float32"):
        bt.scaled_dot_product_attention(q, k, v.float())


def test_gradients_through_a_block_table(device):
    """Two sequences share a page, whose gradient is the sum of theirs."""
    q, k, v = torch.randn(7, 2, 8), *torch.randn(2, 4, 3, 2, 8)
    indices = torch.tensor([0, 3, 7]), torch.tensor([[2, 0], [2, 3]]), torch.tensor([5, 4])
    exact = [x.double().requires_grad_() for x in (q, k, v)]
    wanted, _ = paged_attention(exact[0], indices[0], *exact[1:], *indices[1:])
    ours, (offsets, table, used) = ([x.to(device) for x in xs] for xs in ((q, k, v), indices))
    ours = [x.requires_grad_() for x in ours]
    found = bt.varlen_attn(*ours, offsets, None, 4, 5, seqused_k=used, block_table=table)
    grads = (torch.autograd.grad(y.sin().sum(), xs) for y, xs in ((found, ours), (wanted, exact)))
    torch.testing.assert_close(*grads, rtol=0, atol=1e-5, check_dtype=False, check_device=False)
