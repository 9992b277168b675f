"""One launch of local processes, each of which saves what it finds for test_torch.py to judge.

python ranks.py BACKEND WORLD FOLDER
"""

import os
import sys
import traceback
from datetime import timedelta
from math import isqrt
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch._dynamo.utils import counters
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.nn.parallel import DistributedDataParallel
from transformers import LlamaForCausalLM  # noqa: F401  (imported once, before the fork)

import baracuda_torch as bt
from baracuda_torch.collectives import ProcessGroup
from baracuda_torch.front import TORCH, TorchFront
from parallel.sharded import JOBS
from references.networks import decoder, text
from references.parallel import CASES

DATA_PARALLEL = [
    *((kind, "patched") for kind in ("ddp", "fsdp1", "fsdp2")),
    *((kind, "compiled") for kind in ("ddp", "fsdp2")),
]


def parallel_op(case, group, device):
    shards = case.shards(case.tensors(), group.rank(), group.size())
    *inputs, cotangent = (x.to(device).requires_grad_() for x in shards)
    y = getattr(bt, case.op)(*inputs, **case.options, group=group)
    return [x.cpu() for x in (*torch.autograd.grad(y, inputs, cotangent), y.detach())]


def schedule(group, device):
    """The transfers and blocks of a causal ring, in order. A block is noted by its scores."""
    events, send, results = [], ProcessGroup.send, TorchFront.results

    def sending(self, *arguments):
        events.append("send")
        receive = send(self, *arguments)
        return lambda: events.append("receive") or receive()

    def computing(self, op, values, *rest):
        if op.name in ("attention_part", "attention_backward"):
            q, k = values[:2] if op.name == "attention_part" else values[4:6]
            events.append(q.shape[2] * k.shape[2])
        return results(self, op, values, *rest)

    ProcessGroup.send, TorchFront.results = sending, computing
    try:
        parallel_op(CASES["ring-zigzag"], group, device)
    finally:
        ProcessGroup.send, TorchFront.results = send, results
    return events


def transfer(group, device):
    ops, size = TORCH.namespace(None), group.size()
    x = torch.arange(6.0, device=device).view(2, 3).T + group.rank()
    (arrived,) = ProcessGroup(group, ops).send([ops.wrap(x)], [*range(size)][::-1])()
    return arrived.data.cpu()


def data_parallel(kind, way, device):
    """The parameters of a Llama after two steps on each rank's own text."""
    model, rank = decoder(device=device, tie_word_embeddings=True), dist.get_rank()
    if way == "patched":
        bt.patch(model)
    if kind == "ddp":
        wrapped = DistributedDataParallel(model)
    elif kind == "fsdp1":
        wrapped = FullyShardedDataParallel(model, device_id=device, use_orig_params=True)
    else:
        mesh = init_device_mesh(device.type, (dist.get_world_size(),))
        *_, wrapped = (fully_shard(part, mesh=mesh) for part in (*model.model.layers, model))
    optimizer, graphs = bt.optim.SGD(wrapped.parameters(), 0.1), counters["stats"]["unique_graphs"]
    if way == "compiled":
        torch.compiler.reset()
        for part in model.model.layers if kind == "fsdp2" else [wrapped]:
            part.compile(backend="baracuda")
    for step in range(2):
        ids = text(device, 10 * step + rank)
        wrapped(ids, labels=ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    assert (counters["stats"]["unique_graphs"] > graphs) == (way == "compiled")
    state = (wrapped if kind == "fsdp1" else model).state_dict()
    return {name: (x.full_tensor() if kind == "fsdp2" else x).cpu() for name, x in state.items()}


def main(rank, backend, world, folder):
    device = torch.device("cuda", rank) if backend == "nccl" else torch.device("cpu")
    if backend == "nccl":
        torch.cuda.set_device(device)
    store = dist.FileStore(str(folder / "store"), world)
    dist.init_process_group(backend, None, timedelta(seconds=120), world, rank, store)
    groups = [dist.group.WORLD]
    mesh = init_device_mesh(device.type, (isqrt(world),) * 2, mesh_dim_names=("a", "b"))
    if world == 4:  # pairs, whose ranks are not the world's
        groups.append(mesh["a"])
    jobs = {case: (data_parallel, *case) for case in DATA_PARALLEL}
    jobs.update({name: (lambda job, _: job(mesh), job) for name, job in JOBS.items()})
    for group in groups:
        group = ProcessGroup(group, None).group
        jobs.update({(n, group.size()): (parallel_op, case, group) for n, case in CASES.items()})
        jobs.update({(f.__name__, group.size()): (f, group) for f in (schedule, transfer)})
    found = {}
    for key, (function, *arguments) in jobs.items():
        try:
            found[key] = function(*arguments, device)
        except (Exception, pytest.fail.Exception):
            found[key] = traceback.format_exc()
    torch.save(found, folder / f"{rank}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    backend, world, folder = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
    if world == 1:
        main(0, backend, world, folder)
    else:
        torch.multiprocessing.start_processes(
            main, (backend, world, folder), world, start_method="fork"
        )
