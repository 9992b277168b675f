"""Runs pickled cases, and writes a line of JSON before and after each."""

import json
import sys

import torch
from torch.utils._pytree import tree_leaves

import baracuda_torch as bt
from baracuda_core import backends, catalog, synchronize
from baracuda_core.backends.cuda import compiler
from conformance import runners
from sanitizer.cases import load, template_of


def with_line_numbers():
    compiler.FLAGS += ("-lineinfo",)


def run(case, device):
    op = catalog.find(case.op)
    flat = runners.flat_arguments(op, case.sample)
    tensors = [runners.moved(tensor, device) for tensor in flat.tensors]
    wanted = runners.differentiated(op, flat) if case.backward else []
    sources = [tensors[i].requires_grad_() for i in wanted]
    keywords = dict(zip(op.names, flat.filled(tensors)))
    keywords.update({"device": device} if "device" in keywords else {})
    result = getattr(bt, op.name)(**keywords, prefer=case.prefer)
    live = [y for y in tree_leaves(result) if torch.is_tensor(y) and y.requires_grad]
    if live:
        grads = [torch.ones(y.shape, dtype=y.dtype).to(device) for y in live]
        torch.autograd.grad(live, sources, grads, allow_unused=True)
    synchronize()


def main(cases, progress, device):
    with_line_numbers()
    loaded = getattr(backends.backend_for(device), "_functions", {})
    with open(progress, "w", buffering=1) as lines:
        for case in load(cases):
            print(json.dumps({"started": f"{case.op} {case.sample}"}), file=lines)
            before, error = len(loaded), None
            try:
                run(case, device)
            except Exception as raised:
                error = f"{case.op} {case.sample}: {raised}"
            kernels = [(template_of(k), k.name) for k in [*loaded][before:]]
            print(json.dumps({"kernels": kernels, "error": error}), file=lines)


if __name__ == "__main__":
    main(*sys.argv[1:])
