"""A sink is one more score for each query, whose value is zero."""

import pytest
import torch

import baracuda_torch as bt
from baracuda_core.catalog import find
from conformance.check import check
from conformance.samples import call

EVERYWHERE = pytest.mark.parametrize(
    "backend", ["cpu", "simulator", "simulator80", pytest.param("cuda", marks=pytest.mark.gpu)]
)


@EVERYWHERE
def test_rows_with_few_keys_or_none(device):
    q, k, v = (torch.randn(2, h, n, 32).bfloat16() for h, n in ((4, 150), (2, 70), (2, 70)))
    sinks = torch.tensor([3.0, -2.0, 0.0, 12.0]).bfloat16()
    check(find("flash_attention"), call(q, k, v, True, sinks=sinks), device=device)


@pytest.mark.parametrize("shape", [(), (2,), (1, 2), (3, 2)])
def test_packed_rows_outside_every_sequence_have_no_sink(shape):
    q, k, v = torch.randn(3, 12, 2, 8)
    offsets = torch.tensor([1, 5, 5, 10])
    given = q, k, v, offsets, offsets, 5, 5
    check(find("varlen_attn"), call(*given, return_aux=(True,), sinks=torch.randn(shape)))


def test_one_key_shares_its_weight_with_the_sink(device):
    q, k, v = (torch.full((1, 3, 1, 4), x, device=device) for x in (1.0, 50.0, 6.0))
    sinks = torch.tensor([2.0, -torch.inf, 1e4], device=device, requires_grad=True)
    y, lse = bt.flash_attention(q, k, v, softcap=2.0, sinks=sinks)
    torch.testing.assert_close(y[0, :, 0, 0].tolist(), [3.0, 6.0, 0.0], rtol=0, atol=1e-5)
    torch.testing.assert_close(lse.flatten().tolist(), [2.693147, 2.0, 1e4], rtol=0, atol=1e-5)
    y[..., 0].sum().backward()
    torch.testing.assert_close(sinks.grad.tolist(), [-1.5, 0.0, 0.0], rtol=0, atol=1e-5)


def test_autocast_leaves_them():
    q, sinks = torch.zeros(1, 1, 1, 8), torch.tensor([20.001])
    with torch.autocast("cpu", torch.bfloat16):
        y, lse = bt.flash_attention(q, q, q, sinks=sinks)
    assert y.dtype == torch.bfloat16 and lse.item() == pytest.approx(20.001, abs=1e-5)


def test_an_exported_call_that_names_no_sinks():
    q = torch.ones(1, 1, 2, 4, requires_grad=True)
    arguments = "[t[0], t[1], t[2], True, None, (-1, -1), 0.0, None, None, None, 0.0, None]"
    y, lse = torch.ops.baracuda.flash_attention([q, q, q], [], f"[{arguments}, (), False, []]")
    assert y.eq(1).all() and lse.flatten().tolist() == pytest.approx([2, 2.693147])
    assert torch.autograd.grad(y.sum(), q)[0].sum() == 8


def test_errors():
    q = torch.zeros(1, 2, 1, 8)
    with pytest.raises(ValueError, match="flash_attention: 'sinks'"):
        bt.flash_attention(q, q, q, sinks=torch.zeros(3))
    with pytest.raises(TypeError, match="flash_attention: 'sinks'"):
        bt.flash_attention(q, q, q, sinks=torch.zeros(2).int())
