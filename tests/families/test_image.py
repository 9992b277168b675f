"""What the harness cannot check of the image family."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import baracuda_core as bc
import baracuda_torch as bt
from references import image as reference

X, GRID, BOXES = torch.ones(1, 4, 3, 3), torch.zeros(1, 2, 2, 2), torch.zeros(2, 5)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("name", "args", "kwargs", "error", "blamed"),
    [
        ("interpolate", (X,), {}, ValueError, "size"),
        ("interpolate", (X, (2, 2, 2)), {}, ValueError, "size"),
        ("interpolate", (X, 0), {}, ValueError, "size"),
        ("interpolate", (X, None, math.nan), {}, ValueError, "scale_factor"),
        ("interpolate", (X, 2), {"mode": "linear"}, ValueError, "input"),
        ("interpolate", (X, 2), {"mode": "cubic"}, ValueError, "mode"),
        ("interpolate", (X, 2), {"align_corners": True}, ValueError, "align_corners"),
        ("interpolate", (X, 2), {"antialias": True}, ValueError, "antialias"),
        ("interpolate", (X.byte(), 2), {"mode": "bilinear"}, TypeError, "input"),
        ("grid_sample", (X, X), {}, ValueError, "grid"),
        ("grid_sample", (X, GRID.double()), {}, TypeError, "grid"),
        ("grid_sample", (X, GRID), {"padding_mode": "wrap"}, ValueError, "padding_mode"),
        ("affine_grid", (X[0], (4, 1, 2, 2)), {}, ValueError, "theta"),
        ("pixel_shuffle", (X, 3), {}, ValueError, "upscale_factor"),
        ("pixel_unshuffle", (X, 2), {}, ValueError, "downscale_factor"),
        ("roi_align", (X, BOXES[:, :4], 2), {}, ValueError, "boxes"),
        ("roi_pool", (X, BOXES, 0), {}, ValueError, "output_size"),
        ("nms", (BOXES[:, :4], BOXES[0], 0.5), {}, ValueError, "scores"),
    ],
)
def test_bad_arguments_are_named(name, args, kwargs, error, blamed):
    with pytest.raises(error, match=f"{name}: .*'{blamed}'"):
        getattr(bc.ops, name)(*args, **kwargs)


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "area", "bilinear", "bicubic"])
def test_bands_hold_every_weight(device, mode):
    """Both passes, between many pairs of sizes, whose windows round in every way."""
    sizes = [(n, m) for n in (1, 2, 3, 7, 10, 33) for m in (1, 2, 5, 9, 21, 30, 47)]
    for n, m in sizes:
        # In float32 PyTorch's nearest pixel is the same in both passes and on both devices.
        dtype = torch.float32 if "nearest" in mode else torch.float64
        x = torch.randn(1, 1, n, n, dtype=dtype, requires_grad=True)
        grad = torch.randint(-9, 9, (1, 1, m, m)).to(dtype)
        expected, actual = (
            F.interpolate(x, m, mode=mode),
            bt.interpolate(x.to(device), m, mode=mode),
        )
        assert_close(actual.cpu(), expected)
        assert_close(*(torch.autograd.grad(y.cpu(), x, grad) for y in (actual, expected)))


def test_nan_stays_within_its_bin(device):
    x = torch.zeros(1, 1, 7, 7)
    x[..., 3, 5] = math.nan
    for size, mode in ((3, "area"), (14, "nearest")):
        actual = bt.interpolate(x.to(device), size, mode=mode).cpu()
        assert_close(actual, F.interpolate(x, size, mode=mode), equal_nan=True)


def test_channels_last_is_kept(device):
    x = X.to(device, memory_format=torch.channels_last)
    assert bt.interpolate(x, 6).is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_wild_points_read_nothing_outside(device, mode):
    wild = torch.tensor([math.nan, math.inf, -math.inf, 3e38, -1e20, 5e9])
    grid = torch.cartesian_prod(wild, wild).view(1, 6, 6, 2).to(device)
    assert not bt.grid_sample(X.to(device), grid, mode).any()
    for padding in ("border", "reflection"):
        assert_close(
            bt.grid_sample(X.to(device), grid, mode, padding).cpu(), torch.ones(1, 4, 6, 6)
        )


@pytest.mark.parametrize("name", ["roi_align", "roi_pool"])
def test_wild_boxes(device, name):
    wild = torch.tensor([math.nan, math.inf, -1e30, 1e9, 1])
    boxes = F.pad(torch.cartesian_prod(wild, wild).repeat_interleave(2, 1), (1, 0))
    pooled = getattr(bt, name)(X.to(device), boxes.to(device), 2)
    assert ((pooled >= 0) & (pooled <= 1.001)).all()
    with pytest.raises(IndexError, match=f"{name}: 'boxes' holds the index 1"):
        getattr(bt, name)(X.to(device), (BOXES + 1).to(device), 2)
        bc.synchronize()


def test_nms_with_a_static_size(device):
    boxes, scores = reference.random_boxes(100, 20, 12), torch.randn(100)
    expected = reference.nms(boxes, scores, 0.25).tolist()
    for size in (5, 120):
        kept = bt.nms(boxes.to(device), scores.to(device), 0.25, size=size)
        assert kept.tolist() == (expected + [-1] * size)[:size]


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("roi_align", (7, 0.25)),
        ("roi_align", ((7, 3), 0.25, 2, True)),
        ("roi_align", (4, 0.5, -1, True)),
        ("roi_pool", (7, 0.25)),
        ("roi_pool", ((2, 4), 0.5)),
    ],
)
def test_regions_against_torchvision(name, options, dtype):
    theirs = getattr(pytest.importorskip("torchvision.ops"), name)
    x = torch.randn(3, 10, 40, 50, dtype=dtype, device="cuda", requires_grad=True)
    boxes = reference.regions(200, 3, 180, 120).to(x)
    boxes[:, 1:] += torch.rand(200, 4).to(x) / 8  # off the grid on which a sample could tie
    actual, expected = (f(x, boxes, *options) for f in (getattr(bt, name), theirs))
    # A float32 coordinate near 50 is good to 4e-6, and neighbouring pixels differ by up to 7.
    close = {"atol": 1e-4, "rtol": 1e-5} if dtype == torch.float32 else {}
    assert_close(actual, expected, **close)
    grad = torch.randn_like(expected)
    assert_close(*(torch.autograd.grad(y, x, grad) for y in (actual, expected)), **close)
    if dtype == torch.float64 and options[0] != 7:
        plain = getattr(reference, name)(x.detach().cpu(), boxes[:20].cpu(), *options)
        assert_close(plain, expected[:20].cpu())


@pytest.mark.gpu
@pytest.mark.parametrize("count", [300, 20000])
def test_nms_against_torchvision(count):
    theirs = pytest.importorskip("torchvision.ops").nms
    boxes, scores = (
        reference.random_boxes(count, 200, 60).cuda(),
        torch.randperm(count).float().cuda(),
    )
    expected = theirs(boxes, scores, 0.25)
    assert torch.equal(bt.nms(boxes, scores, 0.25), expected)
    if count < 1000:
        assert torch.equal(reference.nms(boxes.cpu(), scores.cpu(), 0.25), expected.cpu())
