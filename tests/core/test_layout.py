"""Strides, alignment, empty tensors and out=."""

import numpy as np
import pytest
import torch

import baracuda_core as bc
import baracuda_torch as bt


def on(device, values, dtype=torch.float32):
    return torch.as_tensor(values, dtype=dtype).to(device)


def test_negative_strides_are_read_and_never_returned(device):
    base = bc.asarray([0, 1, 2, 3], "float32", device=device)
    backwards = base._view((4,), (-1,), base.dtype.code, 12)
    for result in (
        bc.ops.contiguous(backwards),
        bc.ops.add(backwards, 0),
        bc.ops.transpose(backwards, 0, 0),
    ):
        assert torch.from_dlpack(result).tolist() == [3, 2, 1, 0]
        assert result.strides == (1,)
    assert torch.from_dlpack(bc.asarray(np.arange(4)[::-1])).tolist() == [3, 2, 1, 0]


def test_column_slice(device):
    x = on(device, range(6)).view(2, 3)[:, :2]
    assert bc.ops.contiguous(x).numpy().tolist() == [[0, 1], [3, 4]]


def test_gradient_with_zero_strides(device):
    x = on(device, [[3, 4]]).requires_grad_()
    bt.rms_norm(x, (2,), None, 0.0).sum().backward()
    np.testing.assert_allclose(x.grad.cpu(), [[0.045255, -0.033941]], atol=1e-6)


def test_misaligned_sum(device):
    x = on(device, range(9))[1:]
    assert x.data_ptr() % 16 == 4
    assert bc.ops.sum(x).item() == 36


def test_empty_norm_has_a_zero_weight_gradient(device):
    x, w = (
        torch.empty(3, 0, 8, dtype=torch.bfloat16, device=device),
        on(device, [1] * 8, torch.bfloat16),
    )
    y, pullback = bc.vjp("rms_norm", x, (8,), w)
    assert y.shape == (3, 0, 8)
    assert torch.from_dlpack(pullback(x)[1]).tolist() == [0] * 8


@pytest.mark.parametrize(("shape", "strides"), [((1, 3, 1), (977, 1, 12345)), ((0, 3), (7, 99))])
def test_strides_that_address_nothing_are_ignored(device, shape, strides):
    x = on(device, [1, 2, 3]).as_strided(shape, strides)
    assert torch.equal(torch.from_dlpack(bc.ops.mul(x, 2)), x * 2)


def test_out_may_be_an_input(device):
    x = on(device, range(1000))
    assert bc.ops.add(x, x, out=x) is x
    assert x.tolist() == list(range(0, 2000, 2))


def test_out_that_overlaps_in_part_gets_the_unaliased_result(device):
    x = on(device, range(5001))
    bc.ops.add(x[:-1], 1, out=x[1:])
    assert x.tolist() == list(range(5001))
    square = on(device, range(1600)).view(40, 40)
    expected = square + square.T
    assert torch.equal(bc.ops.add(square, square.T, out=square), expected)


def test_out_of_a_product_may_be_its_operand(device):
    a = on(device, [[1, 2], [3, 4]])
    assert bc.ops.matmul(a, a, out=a).tolist() == [[7, 10], [15, 22]]


def test_out_with_a_zero_stride_is_refused(device):
    x, out = on(device, range(4)), on(device, [7])
    with pytest.raises(ValueError, match=r"add: 'out' has elements that share memory"):
        bc.ops.add(x, x, out=out.expand(4))
    assert out.item() == 7


def test_out_may_have_a_wider_dtype(device):
    out = torch.zeros(2, dtype=torch.float64, device=device)
    assert bc.ops.mul(on(device, [2, 3], torch.int32), 2, out=out).tolist() == [4, 6]


def test_more_axes_than_merge(device):
    x = torch.randn([2] * 10, device=device)
    y = x.permute(*range(9, -1, -1))
    assert torch.equal(torch.from_dlpack(bc.ops.add(x, y)), x + y)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float32, torch.complex128])
@pytest.mark.parametrize("shape", [(3, 80, 48), (67, 129)])
def test_transposed_operands(device, dtype, shape):
    a = torch.randint(9, shape).to(device, dtype)
    b = torch.randint(9, a.mT.shape).to(device, dtype).mT
    assert torch.equal(torch.from_dlpack(bc.ops.add(a, b)), a + b)


def test_gradient_of_a_broadcast_input_is_summed(device):
    _, pullback = bc.vjp("mul", on(device, [[1, 2], [3, 4]]), on(device, [5, 6]))
    assert pullback(on(device, [[1, 1], [1, 1]]))[1].numpy().tolist() == [4, 6]


@pytest.mark.gpu
def test_past_two_to_the_31():
    ones = torch.ones(65537, 32768, dtype=torch.bfloat16, device="cuda")
    assert bt.silu_mul(ones, ones)[-1].unique().tolist() == [pytest.approx(0.7305, abs=1e-4)]
    ones[-1, -1] = 2
    assert bt.argmax(ones).item() == ones.numel() - 1
    assert bt.count_nonzero(ones).item() == ones.numel()
    assert bt.softmax(ones, 1)[-1].argmax().item() == 32767
