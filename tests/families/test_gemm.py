"""What the harness cannot see of matrix products."""

import pytest
import torch
import torch.nn.functional as F

import baracuda_core as bc
import baracuda_torch as bt
from baracuda_core.catalog import find
from conformance.check import check
from conformance.samples import call

gpu = pytest.mark.gpu


def whole(*shape, dtype=torch.float32, device="cpu"):
    """Small integers, whose products are exact in any order."""
    return torch.randint(-3, 4, shape, device=device).to(dtype)


def on_gpu(*shape, dtype=torch.bfloat16):
    return whole(*shape, dtype=dtype, device="cuda")


def ones(*shape, dtype=torch.float32):
    return torch.ones(shape).to(dtype)


FP8, HALF, BYTE = torch.float8_e4m3fn, torch.float16, torch.uint8
ERRORS = [
    ("'mat2' has shape", lambda: bt.bmm(ones(2, 3, 4), ones(3, 4, 5))),
    ("'out_dtype'", lambda: bt.bmm(ones(2, 3, 4), ones(2, 4, 5), HALF)),
    ("'input' has shape", lambda: bt.addmm(ones(2, 3, 5), ones(3, 4), ones(4, 5))),
    ("'input' is float16", lambda: bt.addmm(ones(5).half(), ones(3, 4), ones(4, 5))),
    ("'alpha' is complex", lambda: bt.addmm(ones(5), ones(3, 4), ones(4, 5), alpha=1j)),
    ("'activation'", lambda: bt.linear_activation(ones(3, 4), ones(5, 4), None, "tanh")),
    ("'residual'", lambda: bt.linear_residual(ones(3, 4), ones(5, 4), None, ones(3, 4))),
    ("'b' has 1", lambda: bt.grouped_gemm([ones(2, 2)] * 2, [ones(2, 2)])),
    (r"'b\[1\]'", lambda: bt.grouped_gemm([ones(2, 2)] * 2, [ones(2, 2), ones(3, 2)])),
    ("only letters", lambda: bt.einsum("i1", [ones(2, 2)])),
    ("for 2 operands", lambda: bt.einsum("i,j", [ones(2)])),
    ("does not fit", lambda: bt.einsum("i", [ones(2, 2)])),
    ("size of j", lambda: bt.einsum("ij,jk", [ones(2, 3), ones(4, 2)])),
    ("size of i", lambda: bt.einsum("ii", [ones(1, 3)])),
    ("result's k", lambda: bt.einsum("ij->k", [ones(2, 3)])),
    ("result's i", lambda: bt.einsum("ij->ii", [ones(2, 3)])),
    ("'beta' scales", lambda: bt.int8_gemm(ones(2, 2, dtype=BYTE), ones(2, 2, dtype=BYTE), beta=2)),
    ("odd number", lambda: bt.int4_gemm(ones(2, 2, dtype=BYTE), ones(2, 3, dtype=BYTE))),
    ("'b' is float32", lambda: bt.binary_gemm(ones(2, 2, dtype=BYTE), ones(2, 3))),
    ("multiple of 16", lambda: bt.sparse24_compress(ones(2, 24, dtype=HALF))),
    (
        "out of order",
        lambda: bt.sparse24_gemm(ones(16).half(), ones(1, 8).half(), ones(1, 2, dtype=BYTE)),
    ),
    (
        "'scale_a' has shape",
        lambda: bt.scaled_mm(
            ones(2, 2, dtype=FP8), ones(2, 2, dtype=FP8), ones(2), "RowWise", ones(), "TensorWise"
        ),
    ),
]


@pytest.mark.parametrize(("message", "bad"), ERRORS, ids=[message for message, _ in ERRORS])
def test_bad_input_is_named(message, bad):
    with pytest.raises(bc.BaracudaError, match=message):
        bad()


@pytest.mark.parametrize("layout", ["dense", "padded", "transposed"])
def test_accumulates_in_place(layout, device):
    room = whole(3, 24, 24, device=device)
    c = {"dense": room, "padded": room[:, :, :16], "transposed": room[:, :, :16].mT}[layout]
    a, b = whole(3, c.shape[1], 8, device=device), whole(8, c.shape[2], device=device)
    wanted, beside = 0.5 * c + 2 * a @ b, room[:, :, 16:].clone()
    assert bt.baddbmm(c, a, b.expand(3, -1, -1), beta=0.5, alpha=2, out=c) is c
    assert torch.equal(c, wanted)
    assert layout == "dense" or torch.equal(room[:, :, 16:], beside)


@pytest.mark.parametrize("rows", [8, 40])
def test_residual_in_place(rows, device):
    x, w, b, r = (whole(*s, device=device) for s in ((rows, 16), (24, 16), (24,), (rows, 24)))
    wanted = F.linear(x, w, b) + r
    assert torch.equal(bt.linear_residual(x, w, b, r, out=r), wanted)


def test_halves_are_summed_in_f32(device):
    a, b = ones(1, 2, 8200, dtype=HALF).to(device), ones(1, 8200, 8, dtype=HALF).to(device)
    assert bt.bmm(a, b).unique().tolist() == [8200]  # an f16 sum stops at 2048
    wide = bt.baddbmm(ones(8).to(device), a * 100, b, torch.float32)
    assert (wide.dtype, wide.unique().tolist()) == (torch.float32, [820001])


def test_einsum_takes_tensors_one_by_one():
    a, b = whole(2, 3), whole(3, 4)
    assert torch.equal(bt.einsum("ij,jk", a, b), a @ b)
    assert torch.equal(bt.einsum("ij->ji", a), a.T)


def test_gelu_is_exact(device):
    x, w = torch.full((32, 1), -3.0, device=device), torch.ones(16, 1, device=device)
    y = bt.linear_activation(x, w, None, "gelu")  # by tanh it would be -0.0036374
    assert y.unique().item() == pytest.approx(-0.00404969, rel=1e-5)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize(("name", "batch"), [("addmm", ()), ("baddbmm", (2,))])
def test_alpha_and_beta_have_gradients(name, batch, dtype, device):
    shapes = (5,), (*batch, 3, 4), (*batch, 4, 5), (), ()
    c, a, b, alpha, beta = sources = [
        torch.randn(shape, dtype=dtype, device=device, requires_grad=True) for shape in shapes
    ]
    y = getattr(bt, name)(c, a, b, alpha=alpha, beta=beta)
    grad = torch.randn_like(y)
    expected = torch.autograd.grad(beta * c + alpha * (a @ b), sources, grad)
    torch.testing.assert_close(torch.autograd.grad(y, sources, grad), expected)


def test_the_addend_is_kept_only_for_betas_gradient():
    c, a, b = ones(3, 5), ones(3, 4).requires_grad_(), ones(4, 5)
    y = bt.addmm(c, a, b, beta=2)
    c.zero_()
    assert torch.autograd.grad(y.sum(), a)[0].eq(5).all()


def test_einsum_has_second_derivatives():
    shapes = (3, 3, 2), (2, 1), (4, 3)
    operands = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    assert torch.autograd.gradgradcheck(
        lambda *x: bt.einsum("iij,jk,ki->i", *x), operands, fast_mode=True
    )


@gpu
def test_layouts_go_in_with_no_copy():
    a, b = on_gpu(4, 72, 64)[:, :, :56].mT, on_gpu(72, 48).expand(4, 72, 48)
    nothing = bc.Preference(max_workspace_bytes=0)
    assert torch.equal(bt.bmm(a, b, prefer=nothing), a @ b)


@gpu
def test_batch_over_65535():
    c, a, b = on_gpu(70001, 2, 8), on_gpu(70001, 2, 8), on_gpu(70001, 8, 8)
    assert torch.equal(bt.baddbmm(c, a, b), (c.cpu() + a.cpu() @ b.cpu()).cuda())


@gpu
def test_f32_is_ieee_unless_allowed():
    a, b = torch.full((256, 256), 1 + 2**-12, device="cuda"), torch.eye(256, device="cuda")
    assert torch.equal(bt.matmul(a, b), a)
    assert torch.equal(bt.matmul(a, b, prefer=bc.Preference(allow_tf32=True)), a.round())


@gpu
def test_emulated_f64():
    a, b = (torch.randn(2048, 2048, dtype=torch.float64, device="cuda") for _ in range(2))
    found = bt.matmul(a, b, prefer=bc.Preference(allow_emulation=True))
    torch.testing.assert_close(found, a @ b)


@gpu
@pytest.mark.parametrize("activation", ["relu", "gelu", "gelu_tanh", "silu"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_activations_in_the_library(activation, dtype):
    x, w, b = (whole(*shape, dtype=dtype) for shape in ((256, 64), (128, 64), (128,)))
    check(find("linear_activation"), call(x / 4, w / 8, b, activation), device="cuda:0")


@gpu
@pytest.mark.parametrize("recipe", ["TensorWise", "RowWise"])
def test_scaled_mm_equals_pytorchs(recipe):
    a, b, bias = on_gpu(512, 256, dtype=FP8), on_gpu(384, 256, dtype=FP8).T, on_gpu(384)
    shapes = [(512, 1), (1, 384)] if recipe == "RowWise" else [(), ()]
    s, t = (2 ** on_gpu(*shape, dtype=torch.float32) for shape in shapes)
    kind = getattr(F.ScalingType, recipe)
    torch.testing.assert_close(
        bt.scaled_mm(a, b, s, recipe, t, recipe, bias=bias),
        F.scaled_mm(a, b, s, kind, t, kind, bias=bias),
    )


def test_a_shared_factors_gradient_is_rounded_once(device):
    """Each matrix's share, 2049 and -2048, would round in float16 and leave 0."""
    a = torch.ones(1, 1, dtype=torch.float16, device=device, requires_grad=True)
    b = torch.tensor([[[2048, 1]], [[-2048, 0]]], dtype=torch.float16, device=device)
    bt.matmul(a, b).backward(torch.ones_like(b))
    assert a.grad.item() == 1
