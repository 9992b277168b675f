"""A kernel reports bad data late, so in the meantime the float results that it feeds are NaN."""

import re
from pathlib import Path

import pytest
import torch

import baracuda_core as bc
import baracuda_torch as bt
from baracuda_core import families

on_kernels = pytest.mark.parametrize(
    "backend", ["simulator", pytest.param("cuda", marks=pytest.mark.gpu)]
)
T, ALL, SOME = torch.tensor, "all", "some"
ORDERED = bc.Preference(deterministic=True)
X = torch.arange(1.0, 33).view(4, 8) / 32
IMAGES, TEXT = X.view(1, 2, 4, 4), torch.zeros(8, dtype=torch.uint8)
STAYS, EACH = torch.zeros(1, 256, dtype=torch.int32), torch.arange(9)


def case(name, make, poisoned, bad=(9, -9), good=1, **options):
    """`make(i)` gives the arguments. `poisoned` indexes the results that a bad `i` feeds."""
    label = "-".join([name, *(str(v) for v in options.values() if isinstance(v, str | int))])
    label += "-ordered" * ("prefer" in options)
    return pytest.param(name, make, poisoned, bad, good, options, id=label)


def column(i):
    return T([[0], [i], [0], [0]])


def boxes(i):
    return T([[0.0, 0, 0, 3, 3], [i, 0, 0, 3, 3]])


def ctc(targets=1, steps=2, length=1):
    return X.view(2, 2, 8).log_softmax(2), T([[1], [targets]]), T([2, steps]), T([1, length])


def gathers():
    yield case("gather", lambda i: (X, 1, column(i)), 1)
    for dtype in (torch.bfloat16, torch.float64, torch.complex64):
        yield case("index_select", lambda i, d=dtype: (X.to(d), 0, T([0, i, 2])), 1, bad=(4, -1))
    yield case("take", lambda i: (X.half(), T([0, i])), 1, bad=(32, -33))
    yield case("take_along_dim", lambda i: (X, column(i), 1), 1)
    yield case("gather_nd", lambda i: (X, T([[0, 1], [i, 1]])), 1)
    yield case("embedding", lambda i: (T([0, i]), X), 1, bad=(4, -1, 2**32))
    yield case("embedding", lambda i: (T([0, i]), X), 1, max_norm=0.5)
    for mode in ("sum", "mean", "max"):
        yield case("embedding_bag", lambda i: (T([[0, 1], [i, 2]]), X), 1, mode=mode, padding_idx=2)
    yield case(
        "embedding_bag", lambda i: (T([0, 1, 2]), X, T([0, 1, i, 3])), slice(1, 3), bad=(-9, 0)
    )
    yield case("roi_align", lambda i: (IMAGES, boxes(i), 2), 1, good=0)
    yield case("roi_pool", lambda i: (IMAGES, boxes(i), 2), 1, good=0)
    yield case("quantile", lambda i: (X, T([0.5, i]), 1), 1)
    yield case(
        "repeat_interleave", lambda i: (X, T([i, 2 - i, 0, 1]), 0), ALL, (-1, 3), output_size=3
    )
    yield case("repeat_interleave", lambda i: (X, T([i, 1, 0, 1]), 0), ALL, (0, 2), output_size=3)


def scatters():
    """Good indices name the places that take the NaN, before the bad one and after it."""
    for sku in ({}, {"prefer": ORDERED}):
        yield case("scatter", lambda i: (X, 0, column(i), X), SOME, **sku)
        yield case("scatter_add", lambda i: (X, 0, column(i), X), SOME, **sku)
        yield case("index_add", lambda i: (X.half(), 0, T([0, i, 0, 0]), X.half()), SOME, **sku)
        yield case("index_add", lambda i: (X, 0, T([2, i, 2, 2]), X), SOME, **sku)
        yield case("index_copy", lambda i: (X, 0, T([2, i]), X[:2]), SOME, **sku)
        yield case("max_unpool1d", lambda i: (X[:1, :2], T([[0, i]]), 2), SOME, (4, -1), **sku)
        yield case("bincount", lambda i: (T([0, i]), T([1.0, 2])), SOME, (-1,), size=2, **sku)
        for accumulate in (False, True):
            options = {"accumulate": accumulate, **sku}
            yield case("put", lambda i: (X, T([0, i, 0]), X[0, :3]), SOME, (32, -33), **options)
            yield case("index_put", lambda i: (X, [T([0, i, 0, 0])], X), SOME, **options)
    for reduce in ("prod", "mean", "amax", "amin"):
        options = {"reduce": reduce, "include_self": False}
        yield case("scatter_reduce", lambda i: (X, 0, column(i), X), SOME, **options)


def losses():
    for reduction, poisoned in (("none", 1), ("sum", ALL), ("mean", ALL)):
        options = {"poisoned": poisoned, "reduction": reduction}
        for name in ("nll_loss", "cross_entropy", "multi_margin_loss"):
            yield case(name, lambda i: (X, column(i)[:, 0]), **options)
        yield case("linear_cross_entropy", lambda i: (X, X, column(i)[:, 0]), **options)
        yield case("multilabel_margin_loss", lambda i: (X, column(i).expand(4, 8)), **options)
        yield case("ctc_loss", lambda i: ctc(targets=i), zero_infinity=True, **options)
    options = {"poisoned": 1, "reduction": "none"}
    for x in (X, X.T.contiguous().T):  # by rows, and in passes
        yield case(
            "cross_entropy", lambda i, x=x: (x, column(i)[:, 0], X[0]), label_smoothing=1, **options
        )
    yield case("linear_log_probs", lambda i: (X, X, column(i)[:, 0]), poisoned=1)
    yield case("ctc_loss", lambda i: ctc(steps=i), **options)
    yield case("ctc_loss", lambda i: ctc(length=i), **options)
    yield case("binary_cross_entropy", lambda i: (T([0.5, 0.5]), T([0.0, i])), **options)


def others():
    yield case(
        "token_penalty", lambda i: (X, column(1), column(i)), (1, 0), (8,), presence_penalty=1
    )
    yield case("grammar_mask_logits", lambda i: (X[:2], STAYS, T([0, i]), TEXT, EACH), 1, good=0)
    yield case(
        "grammar_mask_logits",
        lambda i: (X, STAYS, 0, TEXT, T([*range(8), i])),
        (slice(None), 7),
        good=8,
    )
    key = {"generator": torch.arange(4, dtype=torch.int32)}
    yield case("bernoulli", lambda i: (T([0.5, i]),), 1, **key)
    yield case("normal", lambda i: (0.0, T([1.0, i])), 1, (-1,), **key)
    yield case("cov", lambda i: (X,), ALL, (-1,), aweights=lambda i: T([1.0] * 7 + [i]))
    for name in "histogram", "histc":
        yield case(name, lambda i: (T([0.0, i]), 3), ALL, (torch.inf, torch.nan))


CASES = [*gathers(), *scatters(), *losses(), *others()]


def placed(value, i, device):
    if type(value) is list:
        return [placed(item, i, device) for item in value]
    value = value(i) if callable(value) else value
    return value.to(device) if torch.is_tensor(value) else value


@on_kernels
@pytest.mark.parametrize(("name", "make", "poisoned", "bad", "good", "options"), CASES)
def test_results_that_bad_data_feeds_are_nan(device, name, make, poisoned, bad, good, options):
    def run(i, **out):
        named = {key: placed(value, i, device) for key, value in options.items()}
        results = getattr(bc.ops, name)(*placed([*make(i)], i, device), **named, **out)
        bc.synchronize()
        return results

    results = run(good)
    valid = [*map(torch.from_dlpack, results if isinstance(results, tuple) else [results])]
    assert valid[0].isfinite().all()
    for i in bad:
        out = [torch.zeros_like(result) for result in valid]
        with pytest.raises((IndexError, ValueError), match=name):
            run(i, out=out if len(out) > 1 else out[0])
        found = out[0].cpu().isnan()
        if poisoned == SOME:
            assert found.any(), i
            continue
        expected = torch.zeros_like(found)
        expected[... if poisoned == ALL else poisoned] = True
        assert torch.equal(found, expected), i


def test_a_dropped_segment_id_is_no_fault(device):
    for prefer in (None, ORDERED):
        ids = T([-1, 0, -2, 9], device=device)
        total = torch.from_dlpack(bc.ops.segment_sum(X.to(device), ids, 1, prefer=prefer))
        assert torch.equal(total.cpu(), X[1:2])


@pytest.mark.gpu
@pytest.mark.parametrize(
    "name", ["nll_loss", "cross_entropy", "linear_cross_entropy", "multi_margin_loss"]
)
def test_a_bad_class_makes_its_gradient_nan(name):
    """A graph replays both passes with no call between them that could raise."""
    scores = [X.cuda() for _ in range(1 + name.startswith("linear"))]
    target, one = column(1)[:, 0].cuda(), torch.ones((), device="cuda")
    leaf, graph = scores[0].requires_grad_(), torch.cuda.CUDAGraph()

    def gradient():
        loss = getattr(bt, name)(*scores, target, reduction="sum")
        return torch.autograd.grad(loss, leaf, one)[0]

    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda.synchronize()
        gradient()
    with torch.cuda.graph(graph, stream=stream):
        grad = gradient()
    target[1] = 9
    graph.replay()
    with pytest.raises(IndexError, match=name):
        bc.synchronize()
    assert grad.isnan().all(1).tolist() == [False, True, False, False]


# The modules whose kernels report bad data, and an op of CASES that reaches each. With None, no
# float result can be fed by bad data: the results are integers, or the indices are the op's own.
REPORTERS = {
    "embedding/bags": "embedding_bag",
    "embedding/lookup": "embedding",
    "image/filters": None,
    "image/regions": "roi_align",
    "indexing/coordinates": "index_put",
    "indexing/elements": "gather",
    "indexing/flat": "take",
    "indexing/masks": None,
    "indexing/scattering": "scatter",
    "indexing/slices": "index_add",
    "loss/ctc": "ctc_loss",
    "loss/head/cross_entropy": "linear_cross_entropy",
    "loss/head/log_probs": "linear_log_probs",
    "loss/head/statistics": None,
    "loss/margin": "multilabel_margin_loss",
    "map/lowering": "cross_entropy",
    "pool/unpooling": "max_unpool1d",
    "random/choices": None,
    "random/continuous": "normal",
    "random/discrete": "bernoulli",
    "reduce/distances": None,
    "sampling/grammar": "grammar_mask_logits",
    "sampling/penalty": "token_penalty",
    "sampling/speculative": None,
    "shape/repeating": "repeat_interleave",
    "sort/even_bins": "histc",
    "sort/histogram": "histogram",
    "sort/membership": None,
    "sort/quantile": "quantile",
    "sort/ranks": None,
    "sort/search": None,
    "sort/selection": None,
    "sort/tally": "bincount",
    "sort/unique": None,
}


def test_every_module_that_reports_bad_data_is_covered():
    root, folders = Path(families.__file__).parent, {name.split("/")[0] for name in REPORTERS}
    found = {
        str(path.relative_to(root).with_suffix(""))
        for folder in (*folders, "norm", "pool", "segment")
        for path in (root / folder).rglob("*.py")
        if re.search(r"p\.(bad_index|fault)\(", path.read_text())
    }
    assert found == REPORTERS.keys()
    assert {*REPORTERS.values()} - {None} <= {each.values[0] for each in CASES}
