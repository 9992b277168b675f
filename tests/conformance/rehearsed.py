"""A sample planned for a GPU, forward and backward, with nothing run."""

from baracuda_core.api.precompile.rehearsal import DEVICE, Rehearsal
from baracuda_core.base.spec import Spec


def spec_of(tensor):
    spec = Spec(tensor.shape, tensor.dtype, tensor.stride(), DEVICE)
    offset = tensor.storage_offset() * tensor.element_size() | 16
    spec.align = offset & -offset
    return spec


def rehearsed(op, sample, backend, prefer=None, gradient=True):
    described = sample.map(spec_of)
    named = dict(zip(op.names, op.arguments(*described.args, **described.kwargs)))
    if "device" in named:
        named["device"] = DEVICE
    rehearsal = Rehearsal(backend)
    rehearsal.rehearse(op, [*named.values()], prefer, gradient)
    return rehearsal
