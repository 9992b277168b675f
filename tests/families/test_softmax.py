"""The softmax family: special values, mixed dtypes and the law of gumbel_softmax."""

import pytest
import torch

import baracuda_core as bc
from baracuda_core.catalog import find
from conformance.check import check
from conformance.samples import call


def host(tensor):
    return torch.from_dlpack(tensor).cpu()


def test_log_softmax_of_nan_and_infinities(device):
    nan, inf = torch.nan, torch.inf
    x = torch.tensor([[1, nan, 3, 0], [-inf] * 4, [0, inf, 2, 1], [3e38, 3e38, -inf, 0]]).repeat(
        1, 16
    )
    torch.testing.assert_close(
        host(bc.ops.log_softmax(x.to(device), 1)), x.log_softmax(1), equal_nan=True
    )


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_halves_give_f32_in_one_kernel(device, name):
    x = torch.randn(5, 1001).bfloat16()
    actual = getattr(bc.ops, name)(x.to(device), 1, dtype="float32")
    torch.testing.assert_close(host(actual), getattr(x.double(), name)(1).float())
    plan = bc.plan(name, x.to(device), 1, dtype="float32")
    assert plan.workspace_bytes < x.nbytes


def test_sparsemax_known_values(device):
    nan, inf = torch.nan, torch.inf
    x = torch.tensor([[1, 0.5, -1], [9, 0, 0], [2, 2, 2], [0, nan, 1], [-inf] * 3], device=device)
    expected = torch.tensor([[0.75, 0.25, 0], [1, 0, 0], [1 / 3] * 3, [nan] * 3, [nan] * 3])
    torch.testing.assert_close(host(bc.ops.sparsemax(x)), expected, equal_nan=True)


@pytest.mark.parametrize("backend", ["simulator80", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_sparsemax_of_a_row_that_is_streamed(device):
    check(find("sparsemax"), call(torch.randn(1, 270_000, dtype=torch.float64)), device=device)


@pytest.mark.parametrize("backend", ["simulator", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_clusters_prefetch_only_rows_that_exist(device):
    x = torch.randn(34, 131069).bfloat16()
    actual = host(bc.ops.softmax(x.to(device), 1))
    torch.testing.assert_close(actual, x.double().softmax(1).bfloat16(), atol=0, rtol=2**-7)


def test_hard_gumbel_samples_follow_softmax(device):
    draws, probabilities = 4000, torch.tensor([0.5, 0.3, 0.15, 0.05, 0])
    logits = probabilities.log().repeat(draws, 1).to(device)
    samples = host(bc.ops.gumbel_softmax(logits, hard=True, generator=bc.Generator(1)))
    assert (samples.sum(1) == 1).all() and (samples.amax(1) == 1).all()
    deviation = (probabilities * (1 - probabilities) / draws).sqrt()
    assert ((samples.mean(0) - probabilities).abs() <= 4 * deviation).all()
