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
from sanitizer.rare import library_samples, rare_samples

DTYPES = (dtypes.bfloat16, dtypes.float32)
_ATTRIBUTES = r"(?:__\w+__\((?:[^()]|\([^()]*\))*\)\s*)*"
_DECLARED = re.compile(rf"__global__\s+{_ATTRIBUTES}void\s+{_ATTRIBUTES}(\w+)\s*\(")
_INCLUDED = re.compile(r'#include "(.+\.cu)"')


class Case(NamedTuple):
    op: str
    sample: Sample
    prefer: Preference | None
    backward: bool
    kernels: list
    unfit_tools: tuple[str, ...] = ()


def save(chosen, path):
    """Plain pickle loses the dtype of an FP8 tensor."""
    torch.save(chosen, path)


def load(path):
    return torch.load(path, weights_only=False)


def template_of(kernel):
    """Names are unique only within a folder."""
    return f"{kernel.source.partition('/')[0]}/{kernel.template.rpartition('::')[2]}"


def _declared_in(path):
    """A source that includes another has its templates too, with parts of its own."""
    text = path.read_text()
    yield from _DECLARED.findall(text)
    for included in _INCLUDED.findall(text):
        yield from _declared_in(path.parent / included)


def declared_templates():
    return {
        f"{path.relative_to(paths.KERNELS).parts[0]}/{name}"
        for path in paths.KERNELS.rglob("*.cu*")
        for name in _declared_in(path)
    }


def _samples(op):
    for dtype in [dtype for dtype in DTYPES if dtype in op.dtypes] or op.dtypes[:1]:
        found = own_samples(op, dtype) or opinfo_samples(op, dtype)[:4]
        found = [sample for sample in found if not is_skipped(op, sample, dtype)]
        yield from found
        for sample in found[:1]:
            yield from (in_layout(op, sample, layout) for layout in ("strided", "misaligned"))


def _ranked(op, sample, prefer, backend):
    """NVIDIA's libraries are slow to instrument, so calls that use one come last. The forward pass
    is offered alone, and first: some kernels run only where no gradient is wanted, and a rehearsal
    of both passes lists those too."""
    size = sum(tensor.numel() for tensor in sample.tensors)
    for backward in (False, True) if op.differentiable else (False,):
        planned = rehearsed(op, sample, backend, prefer, backward)
        if not backward:
            # initcheck does not see what TMA stores, and reports the kernels that read it back.
            reads_back = any("TmaOutput" in kernel.name for kernel in [*planned.kernels][:-1])
        case = Case(
            op.name, sample, prefer, backward, [*planned.kernels], ("initcheck",) * reads_back
        )
        yield (bool(planned.unfinished), size), case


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
    # cuBLASLt's large products store by TMA too, and crash racecheck, under PyTorch alone.
    unfit = "racecheck", "initcheck"
    marked = [case._replace(unfit_tools=unfit) if library else case for (library, _), case in last]
    rounds.append((inf, marked))
    for wanted, offered in rounds:
        for case in offered:
            known = [(kernel, seen[template_of(kernel)]) for kernel in case.kernels]
            if any(len(found) < wanted and kernel not in found for kernel, found in known):
                chosen.append(case)
                for kernel, found in known:
                    found.add(kernel)
    return chosen
