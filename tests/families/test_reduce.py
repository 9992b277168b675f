"""Reductions on data that breaks careless ones, on huge tensors, and with bad arguments."""

import math
import re

import numpy as np
import pytest
import torch

import baracuda_core as bc
import baracuda_torch as bt
from baracuda_core.catalog import find
from conformance.check import check
from conformance.samples import call

INF, NAN = math.inf, math.nan


@pytest.mark.parametrize(("shape", "dim"), [((3, 9001), 1), ((2100, 24), 0)])
def test_variance_survives_a_large_mean_and_an_outlier(device, shape, dim):
    torch.manual_seed(0)
    x = torch.randn(shape) + 1e6
    x[0, 0] += 1e3
    torch.testing.assert_close(bt.var(x.to(device), dim).cpu(), x.double().var(dim).float())


@pytest.mark.parametrize(("shape", "dim"), [((3, 9001), 1), ((2100, 4), 0), ((4, 72), 1)])
def test_nanvar_survives_a_large_mean_behind_nan(device, shape, dim):
    torch.manual_seed(0)
    x = torch.randn(shape) + 1e6
    x.narrow(dim, 0, shape[dim] // 2).fill_(NAN)
    wanted = torch.from_numpy(np.nanvar(x.double().numpy(), dim)).float()
    torch.testing.assert_close(bt.nanvar(x.to(device), dim).cpu(), wanted)


@pytest.mark.parametrize(
    "name",
    ["nansum", "nanmean", "nanmax", "nanargmin", "nanvar", "aminmax", "std_mean", "trapezoid"],
)
def test_one_pass(name):
    function = bc.fuse(lambda x: getattr(bc.ops, name)(x))
    explained = str(function.explain(bc.Spec((2**24,), "bfloat16"), arch="sm_90a"))
    launches = re.findall(r"^ +(\w+)", explained.partition("backward")[0], re.MULTILINE)
    assert launches == ["reduce_inner", "reduce_partials"]


def test_equal_and_allclose_serve_as_conditions():
    x = torch.tensor([1.0, 2.0])
    assert bt.equal(x, x.int()) and bt.allclose(x, x + 1e-6)
    assert not (bt.equal(x, x[None]) or bt.equal(x * NAN, x * NAN) or bt.allclose(x, x + 1e-3))


def test_halves_accumulate_in_float32(device):
    x = torch.full((20000,), 4.0, dtype=torch.float16, device=device)
    assert bt.mean(x).item() == bt.nanmean(x).item() == 4
    assert bt.linalg_vector_norm(x[:16384]).item() == 512


@pytest.mark.parametrize("name", ["logsumexp", "amax", "amin", "argmin", "min", "prod", "var"])
def test_infinities_and_nan(device, name):
    rows = [[1, INF, 2], [-INF] * 3, [INF, NAN, 0], [-INF, 1, INF], [NAN, 1, NAN], [INF] * 3]
    x = torch.tensor(rows)
    found, wanted = getattr(bt, name)(x.to(device), 1), getattr(torch, name)(x, 1)
    torch.testing.assert_close(found, wanted, equal_nan=True, check_device=False)


@pytest.mark.parametrize("name", ["amax", "max"])
def test_gradient_at_nan(device, name):
    check(find(name), call(torch.tensor([1, NAN, 3, NAN])), device=device)


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_bool_in_place_of_dim_is_not_an_axis(device):
    x = torch.arange(6.0, device=device).view(2, 3)
    assert [bt.var(x, 1).tolist(), bt.var(x, True).item()] == [[1, 1], 3.5]


def test_near_points_keep_their_distance(device):
    x = torch.full((30, 8), 1000.0, device=device)
    assert torch.equal(
        bt.cdist(x, x + torch.eye(1, 8, device=device) / 8).cpu(), torch.ones(30, 30) / 8
    )


def test_negative_weights_are_an_error(device):
    x, weights = torch.ones(2, 3, device=device), torch.tensor([1, -1, 2], device=device)
    with pytest.raises(ValueError, match="'fweights' cannot hold a negative"):
        bt.cov(x, fweights=weights)
        bc.synchronize()


@pytest.mark.gpu
def test_more_than_2_to_the_31_elements():
    x = torch.ones(65537, 32768, dtype=torch.int8, device="cuda")
    x[-1, -3] = 5
    assert bt.sum(x).item() == x.numel() + 4
    assert bt.argmax(x).item() == x.numel() - 3
    assert bt.sum(x, 0)[-4:].tolist() == [65537, 65541, 65537, 65537]
    assert bt.amax(x, 1)[-2:].tolist() == [1, 5]


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda x: bt.amax(x[:0], 0), "an empty axis"),
        (lambda x: bt.sum_to_size(x, (2, 2)), "'size' is"),
        (lambda x: bt.mean(x.int()), "has dtype int64"),
        (lambda x: bt.var(x, 1, True, correction=2), "not both"),
        (lambda x: bt.linalg_vector_norm(x, dtype=torch.float16), "'dtype' is float16"),
        (lambda x: bt.cdist(x, x.T), "rows of one length"),
        (lambda x: bt.pdist(x, -1), "'p' is -1"),
        (lambda x: bt.cov(x, aweights=x[:, 0]), "'aweights' has shape"),
        (lambda x: bt.trace(x[0]), "must be a matrix"),
        (lambda x: bt.aminmax(x[:0]), "an empty axis"),
        (lambda x: bt.renorm(x, 0, 0, 1), "'p' is 0"),
        (lambda x: bt.nanmean(x, dtype=torch.int32), "'dtype' is int32"),
        (lambda x: bt.nanmax(x, where=x > 0), "needs an 'initial'"),
        (lambda x: bt.nanmin(x[:0]), "needs an 'initial'"),
        (lambda x: bt.nanvar(x, where=x), "'where' is float32"),
        (lambda x: bt.nanstd(x, mean=x.T), "'mean' has shape"),
    ],
)
def test_bad_arguments(run, message):
    with pytest.raises(bc.BaracudaError, match=message):
        run(torch.ones(2, 3))
