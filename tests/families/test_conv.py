"""What the harness cannot see of convolutions."""

import pytest
import torch
import torch.nn.functional as F

import baracuda_core as bc
import baracuda_torch as bt
from baracuda_core.backends.cuda.absent import TYPICAL, AbsentGpu
from baracuda_core.catalog import find
from baracuda_core.families.conv import lowered
from baracuda_core.families.conv.problem import Problem
from conformance.check import check
from conformance.rehearsed import rehearsed
from conformance.samples import call

gpu = pytest.mark.gpu
X, W = torch.ones(1, 4, 5, 5), torch.ones(4, 4, 3, 3)
ERRORS = [
    ("'input' has shape", lambda: bt.conv2d(X[0, 0], W)),
    ("takes 8 channels", lambda: bt.conv2d(X, W, groups=2)),
    ("'groups' is 3", lambda: bt.conv2d(X, W, groups=3)),
    ("'weight' has shape", lambda: bt.conv2d(X, W[0])),
    ("'weight' is float64", lambda: bt.conv2d(X, W.double())),
    ("'bias' has shape", lambda: bt.conv2d(X, W, torch.ones(3))),
    ("'stride' is", lambda: bt.conv2d(X, W, stride=0)),
    ("'dilation' is", lambda: bt.conv2d(X, W, dilation=(1, 1, 1))),
    ("'padding' is", lambda: bt.conv2d(X, W, padding=-1)),
    ("'padding' is 'full'", lambda: bt.conv2d(X, W, padding="full")),
    ("only where 'stride'", lambda: bt.conv2d(X, W, stride=2, padding="same")),
    ("smaller than the kernel", lambda: bt.conv2d(X, W, dilation=3)),
    ("'output_padding'", lambda: bt.conv_transpose2d(X, W, stride=2, output_padding=2)),
    ("leaves a size", lambda: bt.conv_transpose2d(X, W, padding=4)),
    ("'kernel_size'", lambda: bt.unfold(X, 0)),
    (r"must be \(C \* 4, 9\)", lambda: bt.fold(torch.ones(1, 4, 8), 4, 2)),
]


@pytest.mark.parametrize(("message", "bad"), ERRORS, ids=[message for message, _ in ERRORS])
def test_bad_input_is_named(message, bad):
    with pytest.raises(bc.BaracudaError, match=message):
        bad()


def whole(*shape, dtype=torch.float32, device="cpu"):
    """Small integers, whose products are exact in any order."""
    return torch.randint(-2, 3, shape, device=device).to(dtype)


def test_memory_format_follows_the_operands():
    last = torch.channels_last
    for x, w in ((X, W), (X.to(memory_format=last), W), (X, W.to(memory_format=last))):
        assert bt.conv2d(x, w).stride() == F.conv2d(x, w).stride()


def test_a_batch_in_parts(monkeypatch):
    monkeypatch.setattr(lowered, "_PART_BYTES", 7000)  # two samples of these
    check(find("conv2d"), call(whole(5, 4, 6, 7), whole(6, 2, 3, 3), groups=2))


def channels_last(*shape, **options):
    return whole(*shape, **options).to(memory_format=torch.channels_last)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize(
    ("name", "shape", "taps", "padding"),
    [
        ("conv2d", (2, 16, 15, 9), 7, 3),
        ("conv2d", (9, 200, 2, 3), 7, (6, 2)),
        ("conv2d", (1, 18, 11, 13), 5, (0, 4)),
        ("conv2d", (3, 20, 7, 6), 3, "same"),
        ("conv2d", (2, 17, 1, 5), 3, 1),
        ("conv_transpose2d", (2, 16, 6, 9), 5, (1, 3)),
    ],
)
def test_depthwise(device, dtype, name, shape, taps, padding):
    x, channels = channels_last(*shape, dtype=dtype), shape[1]
    weight, bias = whole(channels, 1, taps, taps, dtype=dtype), whole(channels, dtype=dtype)
    check(find(name), call(x, weight, bias, padding=padding, groups=channels), device=device)


def planned_templates(x, weight, **options):
    sample, gpu = call(x, weight, **options), AbsentGpu(TYPICAL["sm_90a"])
    return {
        kernel.template for kernel in rehearsed(find("conv2d"), sample, gpu, None, True).kernels
    }


def test_the_depthwise_kernels_take_only_what_they_serve():
    x, weight = channels_last(2, 32, 9, 9), whole(32, 1, 7, 7)
    own = {"depthwise", "depthwise_filter_gradient"}
    assert own <= planned_templates(x, weight, groups=32)
    assert not own & planned_templates(x.contiguous(), weight, groups=32)
    assert not own & planned_templates(x, weight, groups=32, stride=2)
    assert not own & planned_templates(x, weight, groups=32, padding=7)
    assert not own & planned_templates(x, whole(64, 1, 7, 7), groups=32)


@pytest.mark.parametrize("shape", [(8, 1, 3, 3), (8, 8, 1, 1)])
def test_a_filter_gradient_that_is_in_both_orders_follows_the_images(shape):
    last, plain = bc.Spec((2, 8, 5, 5), "float32", (200, 1, 40, 8)), bc.Spec((2, 8, 5, 5))
    assert Problem(last, bc.Spec(shape), last, None, "weight").channels_last
    assert not Problem(plain, bc.Spec(shape), plain, None, "weight").channels_last


@pytest.mark.parametrize("name", ["conv1d", "conv_transpose1d"])
def test_second_derivatives(name):
    shapes = (2, 2, 7), (2, 2, 3), (2,)
    operands = [torch.randn(shape, dtype=torch.complex128, requires_grad=True) for shape in shapes]
    assert torch.autograd.gradgradcheck(
        lambda *x: getattr(bt, name)(*x, stride=2), operands, fast_mode=True
    )


@gpu
@pytest.mark.parametrize("library", ["cudnn", "kernel"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("groups", [1, 4, 64])
@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d"])
def test_real_sizes(library, dtype, layout, groups, name):
    shapes = (8, 64, 28, 28), (64, 64 // groups, 3, 3)
    ours = [whole(*s, dtype=dtype, device="cuda").to(memory_format=layout) for s in shapes]
    theirs = [x.double().requires_grad_() for x in ours]
    options, prefer = {"padding": 1, "groups": groups}, bc.Preference(library)
    y = getattr(bt, name)(*(x.requires_grad_() for x in ours), **options, prefer=prefer)
    wanted, dy = getattr(F, name)(*theirs, **options), whole(*y.shape, dtype=dtype, device="cuda")
    pairs = zip(
        (y, *torch.autograd.grad(y, ours, dy)),
        (wanted, *torch.autograd.grad(wanted, theirs, dy.double())),
    )
    for found, exact in pairs:
        assert torch.equal(found.round(), exact.round().to(dtype))


@gpu
def test_small_channels_first_halves_are_lowered():
    def backend(batch, dtype="bfloat16"):
        x, w = (bc.Spec(s, dtype, device="cuda") for s in ((batch, 16, 8, 8), (16, 16, 3, 3)))
        return bc.plan("conv2d", x, w).sku.backend

    assert [backend(2), backend(2, "float32"), backend(512)] == ["kernel", "cudnn", "cudnn"]


@gpu
def test_f32_is_ieee():
    x = torch.full((8, 64, 16, 16), 1 + 2**-12, device="cuda").to(memory_format=torch.channels_last)
    assert torch.equal(bt.conv2d(x, torch.eye(64, device="cuda").view(64, 64, 1, 1)), x)


@gpu
def test_columns_past_two_billion():
    x = (
        torch.arange(70000, device="cuda")
        .remainder(101)
        .bfloat16()
        .view(-1, 1, 1)
        .repeat(1, 1, 8192)
    )
    columns = bt.unfold1d(x, 4)
    assert columns.numel() > 2**31
    assert columns[-1].unique().tolist() == [69999 % 101]
    assert bt.fold1d(columns, 8192, 4)[-1, 0, -4:].tolist() == [24, 18, 12, 6]


def test_sizes_may_be_symbolic():
    def layers(m, x, w):
        y = m.conv_transpose2d(m.conv2d(x, w, stride=2, padding=1), w, stride=2)
        columns = m.unfold(y, 2)
        return (bt if m is bt else torch).einsum("ncl,ncm->nlm", columns, columns)

    compiled = torch.compile(layers, fullgraph=True, dynamic=True, backend="aot_eager")
    for shape in ((2, 4, 6, 9), (3, 4, 7, 8)):
        given = [whole(*s, dtype=torch.float64).requires_grad_() for s in (shape, (5, 4, 3, 3))]
        ours, theirs = compiled(bt, *given), layers(F, *given)
        torch.testing.assert_close(
            *((y, torch.autograd.grad(y.sum(), given)) for y in (ours, theirs))
        )


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"window_strides": (1,)}, "window_strides"),
        ({"padding": "CAUSAL"}, "padding"),
        ({"padding": [(-3, -3), (0, 0)]}, "padding"),
        ({"lhs_dilation": (2, 2)}, "padding"),
        ({"dimension_numbers": ("NHWC", "HWIO", "NHHC")}, "dimension_numbers"),
        ({"feature_group_count": 2}, "feature_group_count"),
        ({"batch_group_count": 4}, "batch_group_count"),
        ({"precision": "exact"}, "precision"),
        ({"preferred_element_type": torch.bfloat16}, "preferred_element_type"),
    ],
)
def test_bad_general_convolutions_are_named(options, named):
    options = {"window_strides": (1, 1), "padding": "SAME", **options}
    with pytest.raises(bc.BaracudaError, match=f"^conv_general_dilated: .*'{named}'"):
        bt.conv_general_dilated(torch.ones(2, 4, 5, 5), torch.ones(4, 4, 3, 3), **options)
