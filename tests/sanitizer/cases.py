"""A few small calls that together launch every kernel template."""

import re
from collections import defaultdict
from contextlib import suppress
from math import inf
from typing import NamedTuple

import torch

from baracuda_core import BaracudaError, Preference, catalog
from baracuda_core.backends.cuda.absent import AbsentGpu
from baracuda_core.base import dtypes, paths
from conformance.rehearsed import rehearsed
from conformance.samples import Sample, in_layout, is_skipped, opinfo_samples, own_samples
from sanitizer.rare import READ_WHAT_TMA_STORES, library_samples, rare_samples

DTYPES = (dtypes.bfloat16, dtypes.float32)
_DECLARED = re.compile(
    r"__global__\s+void\s+(?:__\w+__\((?:[^()]|\([^()]*\))*\)\s*)*(\w+)\s*\(", re.DOTALL
)


class Case(NamedTuple):
    op: str
    sample: Sample
    prefer: Preference | None
    backward: bool
    kernels: list
    # For large products with a library call. initcheck does not see what TMA stores, and reports
    # the kernels that read it back; racecheck crashes on cuBLASLt's, under PyTorch alone too.
    memcheck_only: bool = False


def save(chosen, path):
    """Plain pickle loses the dtype of an FP8 tensor."""
    torch.save(chosen, path)


def load(path):
    return torch.load(path, weights_only=False)


def template_of(kernel):
    """Names are unique only within a folder."""
    return f"{kernel.source.partition('/')[0]}/{kernel.template.rpartition('::')[2]}"


def declared_templates():
    return {
        f"{path.relative_to(paths.KERNELS).parts[0]}/{name}"
        for path in paths.KERNELS.rglob("*.cu*")
        for name in _DECLARED.findall(path.read_text())
    }


def _samples(op):
    for dtype in [dtype for dtype in DTYPES if dtype in op.dtypes] or op.dtypes[:1]:
        found = own_samples(op, dtype) or opinfo_samples(op, dtype)[:4]
        found = [sample for sample in found if not is_skipped(op, sample, dtype)]
        yield from found
        for sample in found[:1]:
            yield from (in_layout(op, sample, layout) for layout in ("strided", "misaligned"))


def _ranked(op, sample, prefer, backend):
    """NVIDIA's libraries are slow to instrument, so calls that use one come last, and the forward
    pass is offered alone too if only the backward pass uses one. So is a step of the delta rule,
    whose kernel runs only where no gradient is wanted."""
    size = sum(tensor.numel() for tensor in sample.tensors)
    for backward in True, False:
        planned = rehearsed(op, sample, backend, prefer, backward)
        if backward or not planned.unfinished:
            case = Case(op.name, sample, prefer, backward, [*planned.kernels])
            yield (bool(planned.unfinished), size), case
        if not planned.unfinished and op.name != "gated_delta_rule":
            return


def _candidates(calls, gpu):
    backend = AbsentGpu(gpu)
    for op, sample in calls:
        prefers = [None, Preference(deterministic=True)]
        prefers += [Preference(backend="kernel")] * (len(op.backends - {"numpy"}) > 1)
        for prefer in prefers:
            with suppress(BaracudaError):
                yield from _ranked(op, sample, prefer, backend)


def choose(ops, gpu, instances):
    """First the cases that bring a new template, then those that bring a new instance of one and
    use no library. The rare ones always come."""
    rare = [(op, sample) for name, sample in rare_samples() if (op := catalog.find(name)) in ops]
    usual = [(op, sample) for op in ops for sample in _samples(op)]
    candidates = sorted(_candidates(usual, gpu), key=lambda pair: pair[0])
    ranked = [case for _, case in candidates]
    own = [case for (uses_library, _), case in candidates if not uses_library]
    seen = defaultdict(set)
    chosen = [
        Case(name, sample, None, False, [])
        for name, sample in library_samples()
        if catalog.find(name) in ops
    ]
    # From the second round on, in an order that does not favour the tiniest inputs.
    rounds = [(1, ranked), *((n, own[n::7] + own) for n in range(2, instances + 1))]
    last = sorted(_candidates(rare, gpu), key=lambda pair: pair[0])
    marked = [
        case._replace(memcheck_only=library or case.op in READ_WHAT_TMA_STORES)
        for (library, _), case in last
    ]
    rounds.append((inf, marked))
    for wanted, offered in rounds:
        for case in offered:
            known = [(kernel, seen[template_of(kernel)]) for kernel in case.kernels]
            if any(len(found) < wanted and kernel not in found for kernel, found in known):
                chosen.append(case)
                for kernel, found in known:
                    found.add(kernel)
    return chosen
