"""The parallel ops, DTensors, DDP and FSDP on Gloo with 2 and 4 ranks, and on NCCL with one."""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import baracuda_core as bc
import baracuda_torch as bt
from parallel.ranks import DATA_PARALLEL
from parallel.sharded import JOBS
from references.networks import decoder, text
from references.parallel import CASES

HERE = Path(__file__).parent
GROUPS = [2, 4, pytest.param(1, marks=pytest.mark.gpu, id="nccl")]


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    @cache
    def launch(backend, world):
        folder = tmp_path_factory.mktemp(backend)
        command = [sys.executable, HERE / "ranks.py", backend, str(world), folder]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(HERE.parent), *sys.path])}
        if backend == "gloo":
            environment["CUDA_VISIBLE_DEVICES"] = ""
        run = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
        if run.returncode:
            return run.stderr[-4000:]
        return [torch.load(folder / f"{rank}.pt") for rank in range(world)]

    def results(key, size):
        """(rank in its group, what it found) for each process."""
        ranks = launch("nccl", 1) if size == 1 else launch("gloo", 4)
        assert not isinstance(ranks, str), ranks
        for each in ranks:
            assert not isinstance(each[key], str), each[key]
        return [(rank * size // len(ranks), each[key]) for rank, each in enumerate(ranks)]

    return results


@pytest.mark.parametrize("size", GROUPS)
@pytest.mark.parametrize("name", CASES)
def test_equals_one_device(name, size, found):
    for rank, tensors in found((name, size), size):
        CASES[name].assert_right(tensors, rank, size)


@pytest.mark.parametrize("size", GROUPS)
def test_transfer(size, found):
    for rank, x in found(("transfer", size), size):
        assert_close(x, torch.arange(6.0).view(2, 3).T + (size - 1 - rank))


@pytest.mark.parametrize("size", [2, 4])
def test_ring_is_balanced_and_overlaps(size, found):
    first, *others = (events for _, events in found(("schedule", size), size))
    assert all(events == first for events in others)
    blocks, pending = [], 0
    for event in first:
        pending += (event == "send") - (event == "receive")
        blocks += [(event, pending > 0)] * isinstance(event, int)
    whole = (24 // size) ** 2  # of which the first block's mask hides half
    assert [scores for scores, _ in blocks] == [whole, *[whole // 2] * (size - 1)] * 2
    assert [during for _, during in blocks] == [True] * (size - 1) + [False] + [True] * size


@pytest.mark.parametrize("size", GROUPS[1:])
@pytest.mark.parametrize("kind, way", DATA_PARALLEL)
def test_data_parallel_equals_one_plain_model(kind, way, size, found):
    model = decoder(tie_word_embeddings=True)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step in range(2):
        ids = torch.cat([text(seed=10 * step + rank) for rank in range(size)])
        model(ids, labels=ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    for _, state in found((kind, way), size):
        assert_close(state, dict(model.state_dict()), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("size", GROUPS[1:])
@pytest.mark.parametrize("name", JOBS)
def test_dtensors_equal_whole_tensors(name, size, found):
    # On a GPU, Muon's iteration in bfloat16 differs from the host's by 2% of three steps of 0.01.
    atol = 6e-4 if (name, size) == ("Muon", 1) else 1e-5
    for _, (ours, theirs) in found(name, size):
        assert_close(ours, theirs, rtol=1e-4, atol=atol)


def test_bad_arguments_are_refused_before_any_transfer():
    x, q = torch.ones(2, 4), torch.ones(1, 1, 3, 8)
    with pytest.raises(TypeError, match="row_parallel_linear: 'group' must be a process group"):
        bt.row_parallel_linear(x, x, group="model")
    with pytest.raises(TypeError, match="'group' needs baracuda_torch or baracuda_jax"):
        bc.ops.row_parallel_linear(x, x, group="model")
    with pytest.raises(ValueError, match="row_parallel_linear: 'bias'"):
        bt.row_parallel_linear(x, x, torch.ones(3), group="model")
    with pytest.raises(ValueError, match=r"column_parallel_linear: 'weight' has shape \(4, 2\)"):
        bt.column_parallel_linear(x, x.T, group="model")
    with pytest.raises(ValueError, match="ring_attention: with 'zigzag'"):
        bt.ring_attention(q, q, q, True, zigzag=True, group="model")
    with pytest.raises(ValueError, match="ring_attention: with 'causal'"):
        bt.ring_attention(q[:, :, :2], q, q, True, group="model")
    with pytest.raises(ValueError, match=r"ring_attention: .*'v'"):
        bt.ring_attention(q, q, q[:, :, :2], group="model")
