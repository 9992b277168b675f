"""The generator against its published vectors, and each distribution against SciPy's."""

import itertools
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats

import baracuda_core as bc
import baracuda_torch as bt
import references.random
from baracuda_core.api.core_front import CORE
from baracuda_core.backends.steps import Kernel
from baracuda_core.catalog.op import Op
from baracuda_core.catalog.schema import Entry
from baracuda_core.ir.philox import philox

# Counter, key and output of Philox4x32-10, from the known-answer tests of Random123.
VECTORS = [
    ((0, 0, 0, 0), (0, 0), (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
    ((2**32 - 1,) * 4, (2**32 - 1,) * 2, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
    (
        (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
        (0xA4093822, 0x299F31D0),
        (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
    ),
]
N = 40_000
SIGNIFICANCE = 1e-3  # the seeds are fixed, so a test that passes once always does


def draw(name, *args, seed=0, **kwargs):
    made = getattr(bc.ops, name)(*args, **kwargs, generator=bc.Generator(seed))
    return torch.from_dlpack(made).cpu()


def assert_frequencies(counts, weights):
    counts, weights = np.asarray(counts), np.asarray(weights, float)
    assert not counts[weights == 0].any()
    expected = weights[weights > 0] / weights.sum() * counts.sum()
    assert stats.chisquare(counts[weights > 0], expected).pvalue > SIGNIFICANCE


@pytest.mark.parametrize(("counter", "key", "output"), VECTORS)
def test_numpy_philox_gives_the_published_vectors(counter, key, output):
    assert references.random.philox(counter, key) == output
    assert tuple(philox([np.array(word) for word in counter], *key)) == output


@pytest.mark.parametrize(("counter", "key", "output"), VECTORS)
@pytest.mark.parametrize("backend", ["simulator", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_kernel_philox_gives_the_published_vectors(counter, key, output, device):
    """No tensor is long enough to reach these counters, so a kernel of the test's own asks."""
    source = Path(__file__).with_name("philox_probe.cu")
    entry = Entry(
        signature="words: Tensor", doc="", dtypes=["uint32"], skus=[{"backend": "kernel"}]
    )
    op, kernel = (
        Op("philox_probe", "random", entry, source),
        Kernel(str(source), "philox_probe<u32>"),
    )
    op.infer = lambda scope: bc.Spec((4,), "uint32")
    op.skus[0].hook = lambda scope: scope["p"].launch(kernel, 1, 1, scope["output"], scope["words"])
    words = bc.asarray(np.array([*counter, *key], np.uint32), device=device)
    assert tuple(CORE.function(op)(words).numpy()) == output


def test_a_seed_gives_the_same_numbers_on_every_backend_and_layout(device):
    words = philox([np.arange(30), 0, 0, 0], 7, 0).reshape(10, 12)
    expected = torch.from_numpy((words >> 8) * np.float32(2**-24)).float()
    assert torch.equal(draw("uniform", (10, 12), seed=7, device=device), expected)
    room = torch.empty(12, 11, device=device).T[1:]
    assert torch.equal(draw("uniform", (10, 12), seed=7, device=device, out=room), expected)


def test_each_call_draws_anew(device):
    generator = bc.Generator(1)
    a, b = (
        torch.from_dlpack(bc.ops.normal(size=N, device=device, generator=generator)).cpu()
        for _ in range(2)
    )
    for pair in (a, b), (a[::2], a[1::2]), (a[::2] ** 2, a[1::2] ** 2):
        assert stats.pearsonr(*pair).pvalue > SIGNIFICANCE


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("name", "args", "law"),
    [
        ("uniform", (N, -2, 3), stats.uniform(-2, 5)),
        ("normal", (1.5, 2.0, N), stats.norm(1.5, 2)),
        ("exponential", (N, 4.0), stats.expon(scale=0.25)),
        *(("gamma", (a, N), stats.gamma(a)) for a in (0.3, 1.0, 7.5, 1e7)),
    ],
)
def test_continuous_distributions(name, args, law, dtype, device):
    sample = draw(name, *args, dtype=dtype, device=device).double()
    assert stats.kstest(sample, law.cdf).pvalue > SIGNIFICANCE


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_rounding_does_not_leave_the_interval(dtype, device):
    sample = draw("uniform", N, 0.1, 1, dtype=dtype, device=device).double()
    assert 0.1 <= sample.min() < 0.101 and 0.99 < sample.max() < 1


def test_gamma_at_the_ends_of_its_domain(device):
    a = torch.tensor([0, -1, torch.nan, torch.inf])
    expected = torch.tensor([0, torch.nan, torch.nan, torch.inf])
    torch.testing.assert_close(draw("gamma", a.to(device)), expected, equal_nan=True)


def test_bernoulli_and_dropout_keep_their_share(device):
    x = torch.full((N,), 0.3, device=device)
    for sample in draw("bernoulli", x), draw("dropout", x, 0.7):
        assert stats.binomtest(int(sample.count_nonzero()), N, 0.3).pvalue > SIGNIFICANCE


@pytest.mark.parametrize("width", [1, 10**15])
def test_randint_is_uniform(width, device):
    sample = draw("randint", -3 * width, 4 * width, N, device=device)
    assert_frequencies((sample // width + 3).bincount(), [1] * 7)


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_randperm_gives_every_order_alike(device):
    orders = Counter(tuple(draw("randperm", 4, seed=s, device=device).tolist()) for s in range(600))
    assert_frequencies([orders[order] for order in itertools.permutations(range(4))], [1] * 24)


@pytest.mark.parametrize(("rows", "samples"), [(1, 4000), (4000, 1)])
def test_multinomial_follows_the_weights(rows, samples, device):
    weights = torch.tensor([0, 5, 1, 0, 0.25, 3, 0])
    drawn = draw("multinomial", weights.to(device).expand(rows, 7), samples, True)
    assert_frequencies(drawn.flatten().bincount(minlength=7), weights)


def test_multinomial_without_replacement_follows_what_is_left(device):
    w = [1, 0, 2, 5]
    pairs = draw("multinomial", torch.tensor(w, device=device).float().expand(1500, 4), 2)
    chances = [(i != j) * w[i] * w[j] / (8 - w[i]) for i in range(4) for j in range(4)]
    assert_frequencies((pairs[:, 0] * 4 + pairs[:, 1]).bincount(minlength=16), chances)


@pytest.mark.parametrize("args", [(1,), (2,), (2, True)])
@pytest.mark.parametrize("row", [[0, 0, 0], [1, -1, 1], [1, torch.nan, 1], [1, torch.inf, 1]])
def test_bad_weights_are_reported(row, args, device):
    with pytest.raises(ValueError, match="multinomial: 'input'"):
        draw("multinomial", torch.tensor([[1.0, 2, 3], row], device=device), *args)
        bc.synchronize()


@pytest.mark.parametrize(("name", "named"), [("bernoulli", "input"), ("normal", "std")])
@pytest.mark.parametrize("value", [-0.5, torch.nan])
def test_bad_parameters_in_tensors_are_reported(name, named, value, device):
    with pytest.raises(ValueError, match=f"{name}: '{named}'"):
        draw(name, **{named: torch.tensor([0.5, value], device=device)})
        bc.synchronize()


@pytest.mark.parametrize(
    ("name", "args", "dtype", "named"),
    [
        ("uniform", (3, 1, 0), None, "low"),
        ("uniform", (3, 0, 1e5), "float16", "high"),
        ("normal", (torch.ones(3), 1, (2,)), None, "size"),
        ("exponential", (3, 0), None, "lambd"),
        ("randint", (3, 3, 1), None, "low"),
        ("randint", (300, (1,)), "uint8", "high"),
        ("randperm", (300,), "bfloat16", "n"),
        ("randperm", (-1,), None, "n"),
    ],
)
def test_bad_arguments_are_named(name, args, dtype, named):
    with pytest.raises(ValueError, match=f"^{name}: .*'{named}'"):
        draw(name, *args, dtype=dtype)


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize(
    "name", ["dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout", "rrelu"]
)
def test_fused_or_in_place_a_draw_is_the_references(name, inplace):
    key, x = torch.tensor([1, 2, 3, 0], dtype=torch.int32), torch.randn(4, 6, 3, 2).requires_grad_()

    def layer(x, key):
        return getattr(bt, name)(x * 2, training=True, inplace=inplace, generator=key)

    expected = getattr(references.random, name)(x * 2, training=True, generator=key)
    for run in layer, bt.fuse(layer):
        found = [
            (y, *torch.autograd.grad(y, x, x, retain_graph=True)) for y in (run(x, key), expected)
        ]
        torch.testing.assert_close(*found)


def test_rrelu_at_zero_has_the_negative_sides_slope():
    x = torch.zeros(3, requires_grad=True)
    ours, theirs = (f(x, 0.25, 0.25, True).sum() for f in (bt.rrelu, torch.nn.functional.rrelu))
    torch.testing.assert_close(*(torch.autograd.grad(y, x) for y in (ours, theirs)))
