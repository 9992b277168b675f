"""Workloads of the fft family."""

from functools import partial
from typing import Any

import torch

import baracuda_torch as bt
from baracuda_bench.workload import Case, randn, workload

_REAL, _COMPLEX = torch.float32, torch.complex64
_SWEEPS: list[tuple[str, tuple[int, ...], torch.dtype, Any]] = [
    ("fft", (8192, 4096), _COMPLEX, -1),
    ("fft", (4096, 8192), _COMPLEX, 0),
    ("fft", (64, 1024, 512), _COMPLEX, 1),
    ("fft", (16384, 4096), _REAL, -1),
    ("ifft", (8192, 4096), _COMPLEX, -1),
    ("rfft", (16384, 4096), _REAL, -1),
    ("irfft", (16384, 2049), _COMPLEX, -1),
    ("fftn", (256, 256, 512), _COMPLEX, None),
    ("ifftn", (32, 1024, 1024), _COMPLEX, (1, 2)),
    ("rfftn", (64, 1024, 1024), _REAL, (1, 2)),
    ("irfftn", (64, 1024, 513), _COMPLEX, (1, 2)),
    ("hfft", (16384, 2049), _COMPLEX, -1),
    ("ihfft", (16384, 4096), _REAL, -1),
    ("hfft2", (64, 1024, 513), _COMPLEX, (1, 2)),
    ("ihfft2", (64, 1024, 1024), _REAL, (1, 2)),
    ("fftshift", (8192, 4096), _COMPLEX, None),
]


def _case(name: str, shape: tuple[int, ...], dtype: torch.dtype, dim: Any) -> Case:
    x = randn(*shape, dtype=dtype)
    if name.startswith(
        ("ir", "h")
    ):  # PyTorch's result is defined only for a real signal's spectrum
        x = torch.fft.rfftn(randn(*shape[:-1], 2 * shape[-1] - 2, dtype=_REAL), dim=dim)
    ours, theirs = (partial(getattr(ops.fft, name), dim=dim) for ops in (bt, torch))
    return Case((x,), ours, {"torch eager": theirs}, compiles=False)


for _name, _shape, _dtype, _dim in _SWEEPS:
    _kind, _size = "c64" if _dtype.is_complex else "f32", "x".join(map(str, _shape))
    workload(f"{_name} {_kind} {_size}, dim {_dim}", "fft")(
        partial(_case, _name, _shape, _dtype, _dim)
    )


def _short_time(name: str, n_fft: int, hop: int, backward: bool) -> Case:
    x, window = randn(64, 480000, dtype=_REAL), torch.hann_window(n_fft, device="cuda")
    options = {"n_fft": n_fft, "hop_length": hop, "window": window}
    if name == "istft":
        x = torch.stft(x, n_fft, hop, window=window, return_complex=True)
    ours, theirs = (
        partial(getattr(ops, name), **options, return_complex=name == "stft") for ops in (bt, torch)
    )
    return Case((x,), ours, {"torch eager": theirs}, compiles=False, backward=backward)


for _name, _n_fft, _hop, _backward in (
    ("stft", 400, 160, False),
    ("stft", 1024, 256, True),
    ("istft", 1024, 256, False),
):
    workload(f"{_name} f32 64x480000, {_n_fft} by {_hop}{' fwd+bwd' * _backward}", "fft")(
        partial(_short_time, _name, _n_fft, _hop, _backward)
    )


def _window(name: str) -> Case:
    ours, theirs = getattr(bt, f"window_{name}"), getattr(torch.signal.windows, name)
    peers = {"torch eager": partial(theirs, 2**24, device="cuda")}
    return Case((), partial(ours, 2**24, device="cuda"), peers, compiles=False)


for _name in "hann", "nuttall", "kaiser":
    workload(f"window_{_name} f32 2^24", "fft")(partial(_window, _name))
