"""Random graphs under `fuse`: values and first and second derivatives, against PyTorch."""

from functools import partial

import pytest
import torch

import baracuda_torch as bt
from baracuda_core.ir import partition
from fusing.random_graphs import LARGE, MEDIUM, SMALL, Graph, inexact, largest, spread, widened


def placed(x, device):
    """With the same strides and offset."""
    storage = torch.empty(0, dtype=x.dtype).set_(x.untyped_storage()).to(device, copy=True)
    return storage.as_strided(x.shape, x.stride(), x.storage_offset())


def agree(graph, what, found, runs):
    found, expected = widened(found.detach().cpu()), runs[0].detach()
    assert found.shape == expected.shape, f"{what} of\n{graph}"
    if not inexact(expected):
        assert torch.equal(found, expected), f"{what} of\n{graph}"
        return
    allowed = 8 * spread(runs) + max(4 * graph.epsilon, 1e-12) * max(largest(expected), 1)
    error = largest(found - expected)
    assert error <= allowed, f"{what} is off by {error:.3g}, over {allowed:.3g}, in\n{graph}"


def pulled_back(outputs, cotangents, inputs, **options):
    pairs = [(y, g.to(y)) for y, g in zip(outputs, cotangents) if y.requires_grad]
    if not pairs:
        return [torch.zeros_like(x) for x in inputs]
    outputs, cotangents = zip(*pairs)
    return torch.autograd.grad(outputs, inputs, cotangents, materialize_grads=True, **options)


def check(graph, device, order):
    """Each derivative is that of some of the results before it, by some of the inputs.

    A second one is the sum of two rounded parts, one through the saved statistics. They may cancel,
    which PyTorch's noise does not show, so it is taken only in float64.
    """
    order = order if graph.epsilon < 1e-10 else 1
    moving = [k for k, x in enumerate(graph.inputs) if inexact(x) and graph.chance(0.75)]
    tensors = [placed(x.plain, device) for x in graph.inputs]
    sources = [tensors[k].requires_grad_() for k in moving]
    found = bt.fuse(partial(graph.function(), bt))(*tensors)
    assert [y.dtype for y in found] == [y.dtype for y in graph.outputs], graph
    expected = [*zip(*(y.runs for y in graph.outputs))]
    for n in range(order + 1):
        for k, y in enumerate(found):
            agree(graph, f"result {k} of derivative {n} by {moving}", y, [r[k] for r in expected])
        chosen = [k for k, y in enumerate(found) if inexact(y) and (not k or graph.chance(0.7))]
        if n == order or not chosen or not moving:
            return
        cotangents = [graph.randn(found[k].shape, found[k].dtype) for k in chosen]
        pull = partial(pulled_back, cotangents=cotangents, create_graph=n + 1 < order)
        found = pull([found[k] for k in chosen], inputs=sources)
        expected = [
            pull([run[k] for k in chosen], inputs=[graph.inputs[k].runs[r] for k in moving])
            for r, run in enumerate(expected)
        ]


BATCH = 10


def seeds(first, count):
    """Each test takes a batch of them."""
    return pytest.mark.parametrize("seed", range(first, first + count, BATCH))


@seeds(0, 400)
def test_small_graphs(seed):
    for k in range(seed, seed + BATCH):
        check(Graph(k), "cpu", order=1 + k % 2)


@seeds(1000, 60)
def test_graphs_cut_into_small_kernels(seed, monkeypatch):
    monkeypatch.setattr(partition, "_MOST_INLINED", 1)
    monkeypatch.setattr(partition, "_MOST_STAGES", 4)
    for k in range(seed, seed + BATCH):
        check(Graph(k, most_ops=24), "cpu", order=1)


@seeds(2000, 60)
def test_graphs_are_planned_for_hopper(seed):
    for k in range(seed, seed + BATCH):
        graph = Graph(k, MEDIUM)
        f = bt.fuse(partial(graph.function(), bt))
        report = f.explain(*(x.plain for x in graph.inputs), arch="sm_90a")
        assert len(report.launches) <= 3 * len(graph.lines) + len(graph.outputs), graph


@pytest.mark.parametrize("backend", ["simulator"])
@pytest.mark.parametrize("seed", range(3000, 3008))
def test_simulated_graphs(device, seed):
    check(Graph(seed, MEDIUM, most_ops=8), device, order=1)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(4000, 4360))
def test_graphs_on_a_gpu(seed):
    lengths = [SMALL, MEDIUM, LARGE][seed % 3]
    check(Graph(seed, lengths), "cuda:0", order=1 + seed % 2)
