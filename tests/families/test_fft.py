"""What the harness cannot see of the transforms: the steps around the library, and streams."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import scipy.signal
import torch

import baracuda_core as bc
import baracuda_torch as bt
from baracuda_core.catalog import find
from conformance.check import check
from conformance.samples import call

ON_DEVICE = ["simulator", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.mark.parametrize("backend", ON_DEVICE)
@pytest.mark.parametrize("name", ["ifftn", "rfftn", "irfftn", "hfftn", "ihfftn"])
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


@pytest.mark.parametrize(("n_fft", "hop"), [(16, 4), (25, 10)])
def test_istft_undoes_pytorchs_stft(n_fft, hop, device):
    x, window = torch.randn(2, 103, device=device), bt.window_hann(n_fft, sym=False, device=device)
    spectra = torch.stft(x, n_fft, hop, window=window, return_complex=True)
    torch.testing.assert_close(bt.istft(spectra, n_fft, hop, window=window, length=103), x)


def test_windows_that_leave_a_gap_are_reported(device):
    spectra = torch.ones(5, 3, dtype=torch.complex64, device=device)
    with pytest.raises(ValueError, match="'window'"):
        bt.istft(spectra, 8, window=torch.hann_window(8, device=device), center=False)
        bc.synchronize()


@pytest.mark.parametrize(
    ("run", "named"),
    [
        (lambda x: bt.stft(x, 8), "return_complex"),
        (lambda x: bt.stft(x, 32, center=False, return_complex=True), "n_fft"),
        (lambda x: bt.stft(x, 8, 0, return_complex=True), "hop_length"),
        (lambda x: bt.stft(x, 8, window=x, return_complex=True), "window"),
        (lambda x: bt.stft(x * 1j, 8, onesided=True), "onesided"),
        (lambda x: bt.istft(x.view(5, 4) * 1j, 16), "input"),
        (lambda x: bt.istft(x.view(5, 4) * 1j, 8, 5, 4), "hop_length"),
        (lambda x: bt.window_hann(-1), "M"),
        (lambda x: bt.window_exponential(4, center=1), "center"),
        (lambda x: bt.window_general_cosine(4, a=[]), "a"),
    ],
)
def test_bad_frames_and_windows_are_named(run, named):
    with pytest.raises(ValueError, match=f"'{named}"):
        run(torch.ones(20))


def test_kaiser_past_the_range_of_i0(device):
    expected = torch.from_numpy(scipy.signal.windows.kaiser(301, 200)).float()
    torch.testing.assert_close(bt.window_kaiser(301, beta=200, device=device).cpu(), expected)


def test_stft_has_pytorchs_layout():
    x, options = torch.randn(2, 50), {"window": torch.ones(16), "return_complex": True}
    assert bt.stft(x, 16, **options).stride() == torch.stft(x, 16, **options).stride()
