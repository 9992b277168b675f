"""The benchmark's chains, at small sizes on the CPU: all three sides compute the same."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves

from baracuda_bench import running
from baracuda_bench.workload import CHAINS, Case, all_workloads
from baracuda_bench.workloads import chains

WORKLOADS = [workload for workload in all_workloads() if workload.family == CHAINS]


def small(*shape):
    """The last axis stays long enough for the statistics of a random chain."""
    return [min(n, 24) for n in shape[:-1]] + [min(shape[-1], 1024)]


@pytest.fixture(params=WORKLOADS, ids=lambda workload: workload.name)
def case(request, monkeypatch):
    monkeypatch.setattr(chains, "randn", lambda *shape: torch.randn(small(*shape)).bfloat16())
    monkeypatch.setattr(
        chains, "randint", lambda _, rows, *rest: torch.randint(1024, (min(rows, 24), *rest))
    )
    torch.manual_seed(0)
    return request.param.build()


def test_ours_agrees_with_pytorch(case):
    assert running.tensors_of(running.checked(case, []))


def test_torch_compile_sees_one_graph(case):
    torch.compiler.reset()
    compiled = torch.compile(case.reference, backend="eager", fullgraph=True)
    assert running.tensors_of(compiled(*case.inputs))


def test_jax_agrees_with_pytorch(case):
    import jax

    cotangents = []
    reference = running.whole(case, case.reference, cotangents)
    expected = reference(*case.inputs)
    arrays = jax.tree.leaves(running.whole_in_jax(case, cotangents)())
    found = [torch.from_dlpack(array) for array in arrays]
    assert [x.dtype for x in found] == [x.dtype for x in tree_leaves(expected)]
    if case.random:
        running.agree_in_distribution(found, expected, reference(*case.inputs))
    else:
        running.agree(found, expected)


@pytest.mark.parametrize("wrong", [lambda x: x, lambda x: 0.9 * F.dropout(x, 0.1)])
def test_a_wrong_random_result_is_caught(wrong):
    case = Case((torch.randn(10000),), wrong, {"peer": lambda x: F.dropout(x, 0.1)}, random=True)
    with pytest.raises(AssertionError, match="not distributed"):
        running.checked(case, [])
