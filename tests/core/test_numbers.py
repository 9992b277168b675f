"""Accuracy where naive kernels lose it."""

import ml_dtypes
import numpy as np
import pytest
import torch

import baracuda_core as bc
from baracuda_core.catalog import find
from conformance.check import check
from conformance.samples import call


def test_long_half_sum_is_kept_in_f32(device):
    ones = torch.ones(20_000, dtype=torch.float16, device=device)
    assert bc.ops.sum(ones).item() == 20_000


def test_cross_entropy_with_every_target_ignored(device):
    x, target = torch.randn(3, 5, device=device), torch.full((3,), -100, device=device)
    for reduction, expected in (("mean", np.nan), ("sum", 0)):
        loss, pullback = bc.vjp("cross_entropy", x, target, reduction=reduction)
        np.testing.assert_equal(loss.item(), expected)
        assert not pullback(torch.ones((), device=device))[0].numpy().any()


@pytest.mark.parametrize("name", ["argmax", "max", "softmax"])
def test_nan_and_infinities(device, name):
    nan, inf = torch.nan, torch.inf
    x = torch.tensor([[1, nan, 3, nan], [-inf] * 4, [0, inf, 2, inf], [5, 5, -inf, 5]]).repeat(
        1, 200
    )
    for dim, sample in ((1, x), (0, x.T.contiguous())):
        check(find(name), call(sample, dim), device=device)


@pytest.mark.parametrize(
    "dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.bfloat16]
)
def test_narrowing_rounds_as_ml_dtypes(device, dtype):
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)[::3].astype(np.float32)
    x = x[np.abs(x) <= float(ml_dtypes.finfo(dtype).max)]
    narrow = bc.ops.astype(bc.asarray(x, device=device), dtype)
    assert narrow.numpy().tobytes() == x.astype(dtype).tobytes()
    assert np.array_equal(
        bc.ops.astype(narrow, "float32").numpy(), x.astype(dtype).astype(np.float32)
    )


@pytest.mark.parametrize(
    "backend", ["simulator", "simulator80", pytest.param("cuda", marks=pytest.mark.gpu)]
)
@pytest.mark.parametrize("columns", [1, 9, 250, 16390, 70_001, 270_000])
def test_row_skeleton_at_every_size(device, columns):
    x, w = torch.randn(2, columns), torch.randn(columns)
    check(find("softmax"), call(x, 1), device=device)
    check(find("rms_norm"), call(x, (columns,), w, 1e-6), device=device)


def test_generator_repeats_for_a_seed_and_moves_on(device):
    x, first, second = torch.ones(64, device=device), bc.Generator(3), bc.Generator(3)
    a, b, c = (bc.ops.dropout(x, generator=g).numpy().tolist() for g in (first, first, second))
    assert a == c != b
