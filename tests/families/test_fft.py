"""What the harness cannot see of the transforms: the steps around the library, and streams."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import baracuda_core as bc
import baracuda_torch as bt
from baracuda_core.catalog import find
from conformance.check import check
from conformance.samples import call

ON_DEVICE = ["simulator", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.mark.parametrize("backend", ON_DEVICE)
@pytest.mark.parametrize("name", ["ifftn", "rfftn", "irfftn"])
def test_kernels_around_the_library(name, device):
    check(find(f"fft_{name}"), call(torch.randn(3, 4, 5), (6, 4), (0, 2)), device=device)


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn"])
@pytest.mark.parametrize("dim", [(0,), (1,), (3, 1), (1, 2), (2, 3), (0, 1, 2), (2, 0, 3, 1)])
def test_any_axes_of_any_layout(name, dim, device):
    x = torch.randn(4, 6, 5, 8, dtype=torch.float64 if name == "rfftn" else torch.complex128)
    for view in x, x.permute(2, 0, 3, 1), x[:, 1:4, :, :6], x[..., 1::2], x[:, :1].expand_as(x):
        check(find(f"fft_{name}"), call(view, dim=dim), device=device)


@pytest.mark.parametrize(
    ("name", "spec", "dim"),
    [
        ("fft_fft", bc.Spec((8, 64), "complex64"), -1),
        ("fft_fft", bc.Spec((64, 8), "complex64"), 0),
        ("fft_ifft", bc.Spec((4, 64, 8), "complex64"), 1),
        ("fft_rfft", bc.Spec((8, 64), "float32", (80, 1)), -1),
        ("fft_fftn", bc.Spec((4, 16, 16), "complex64", (400, 1, 20)), (1, 2)),
        ("fft_rfftn", bc.Spec((2, 8, 8, 8), "float32"), (1, 2, 3)),
    ],
)
def test_no_needless_copies(name, spec, dim):
    assert bc.plan(name, spec, dim=dim).workspace_bytes == 0


@pytest.mark.parametrize(
    ("name", "kwargs", "named"),
    [
        ("fft", {"n": 0}, "n"),
        ("fft", {"norm": "unit"}, "norm"),
        ("irfft", {}, "n"),
        ("fftn", {"s": (2, 2), "dim": (0,)}, "s"),
        ("fftn", {"s": (2, 2, 2)}, "s"),
        ("fftn", {"dim": (1, -1)}, "dim"),
        ("rfftn", {"dim": ()}, "dim"),
        ("fftshift", {"dim": 2}, "dim"),
    ],
)
def test_bad_arguments_are_named(name, kwargs, named):
    with pytest.raises(ValueError, match=f"^fft_{name}: .*'{named}'"):
        getattr(bc.ops.fft, name)(torch.ones(3, 1), **kwargs)


@pytest.mark.gpu
def test_one_plan_on_eight_streams():
    inputs = torch.randn(
        8, 16, 30011, dtype=torch.complex64, device="cuda"
    )  # a prime needs a work area
    expected = torch.fft.fft(inputs, norm="ortho")
    torch.cuda.synchronize()

    def run(x):
        with torch.cuda.stream(torch.cuda.Stream()):
            results = [bt.fft_fft(x, norm="ortho") for _ in range(20)]
            return torch.stack(results).cpu()

    with ThreadPoolExecutor(8) as pool:
        for results, right in zip(pool.map(run, inputs), expected.cpu()):
            torch.testing.assert_close(results, right.expand_as(results))


@pytest.mark.gpu
def test_a_captured_transform_reads_new_values():
    x, graph = torch.zeros(4, 96, 100, device="cuda"), torch.cuda.CUDAGraph()
    bt.fft_irfftn(bt.fft_rfftn(x))
    with torch.cuda.graph(graph):
        y = bt.fft_irfftn(bt.fft_rfftn(x))
    x.normal_()
    graph.replay()
    torch.testing.assert_close(y, x)
