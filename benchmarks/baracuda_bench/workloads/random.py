"""Workloads of the random family."""

from functools import partial

import torch
import torch.nn.functional as F

import baracuda_torch as bt
from baracuda_bench.workload import Case, Function, randn, workload


@workload("dropout bf16 16384x8192", "random", 1.25)
def dropout() -> Case:
    def check(ours: torch.Tensor, reference: torch.Tensor) -> None:
        both = (ours != 0) & (reference != 0)
        torch.testing.assert_close(ours[both], reference[both])
        torch.testing.assert_close(both.float().mean().item(), 0.81, rtol=0, atol=1e-3)

    peers = {"torch eager": lambda x: F.dropout(x, 0.1)}
    return Case((randn(16384, 8192),), lambda x: bt.dropout(x, 0.1), peers, check=check)


def _same_law(ours: torch.Tensor, reference: torch.Tensor) -> None:
    (spread, mean), (expected_spread, expected_mean) = (
        torch.std_mean(x.double()) for x in (ours, reference)
    )
    limit = expected_spread * max(6 * ours.numel() ** -0.5, 0.01)
    if abs(mean - expected_mean) > limit or abs(spread - expected_spread) > limit:
        raise AssertionError("the mean or the spread differs from the reference's")


def _sweep(
    name: str, shape: tuple[int, ...], dtype: torch.dtype, ours: Function, theirs: Function
) -> None:
    """Both functions take a tensor in [0, 1), to fill or to draw from."""

    @workload(name, "random")
    def build() -> Case:
        x = torch.rand(shape, dtype=dtype, device="cuda")
        traffic = x.nbytes if "fill" in name else None
        return Case((x,), ours, {"torch eager": theirs}, traffic, compiles=False, check=_same_law)


_N, _F32, _BF16 = 2**27, torch.float32, torch.bfloat16
_FILLS: dict[str, tuple[Function, Function]] = {
    "uniform": (
        lambda x: bt.uniform(_N, dtype=x.dtype, device="cuda", out=x),
        torch.Tensor.uniform_,
    ),
    "normal": (
        lambda x: bt.normal(size=_N, dtype=x.dtype, device="cuda", out=x),
        torch.Tensor.normal_,
    ),
    "exponential": (
        lambda x: bt.exponential(_N, dtype=x.dtype, device="cuda", out=x),
        torch.Tensor.exponential_,
    ),
}
for _name, _pair in _FILLS.items():
    _sweep(f"{_name} fill f32", (_N,), _F32, *_pair)
    _sweep(f"{_name} fill bf16", (_N,), _BF16, *_pair)
for _name in "rand_like", "randn_like":
    _sweep(f"{_name} fill bf16", (_N,), _BF16, getattr(bt, _name), getattr(torch, _name))
for _name in "dropout2d", "alpha_dropout", "feature_alpha_dropout", "rrelu":
    _pair = partial(getattr(bt, _name), training=True), partial(getattr(F, _name), training=True)
    _sweep(f"{_name} bf16 2048x256x16x16", (2048, 256, 16, 16), _BF16, *_pair)
_sweep("bernoulli f32", (_N,), _F32, lambda x: bt.bernoulli(x), torch.bernoulli)
_sweep("gamma f32", (_N // 2,), _F32, lambda x: bt.gamma(x), torch._standard_gamma)
_sweep(
    "randint int64",
    (),
    _F32,
    lambda x: bt.randint(50257, (_N // 2,), device="cuda"),
    lambda x: torch.randint(50257, (_N // 2,), device="cuda"),
)
_sweep(
    "randperm 2^24",
    (),
    _F32,
    lambda x: bt.randperm(2**24, device="cuda"),
    lambda x: torch.randperm(2**24, device="cuda"),
)
for _args in (1, False), (16, False), (16, True):
    _sweep(
        f"multinomial f32 2048x32768, {_args[0]} with{'' if _args[1] else 'out'} replacement",
        (2048, 32768),
        _F32,
        partial(lambda args, x: bt.multinomial(x, *args), _args),
        partial(lambda args, x: torch.multinomial(x, *args), _args),
    )
