"""The calls that an op is checked on: its entry's, its OpInfo's, and each in other layouts."""

import importlib
import math
import random
import zlib
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves, tree_map_only

KEY = (1234, 5678, 9, 0)  # that random ops are given
OPINFO_SEED = 1234
SCOPE = {"torch": torch, "F": F, "math": math, "inf": math.inf, "nan": math.nan}


class Sample(NamedTuple):
    args: tuple
    kwargs: dict
    label: str = ""
    layout: str = "as given"

    def map(self, function):
        args, kwargs = tree_map_only(torch.Tensor, function, (self.args, self.kwargs))
        return self._replace(args=args, kwargs=kwargs)

    @property
    def tensors(self):
        return [x for x in tree_leaves((self.args, self.kwargs)) if torch.is_tensor(x)]

    def __str__(self):
        shown = self.map(lambda t: f"{str(t.dtype)[6:]}{list(t.shape)}/{t.stride()}")
        return f"{self.label} ({self.layout}): {shown.args} {shown.kwargs}"


def call(*args, **kwargs):
    return Sample(args, kwargs)


def seed(value):
    """As torch.manual_seed, which also records a stack trace for each absent device."""
    torch.default_generator.manual_seed(value)
    if torch.cuda.is_available():
        torch.cuda.manual_seed_all(value)


def torch_dtype(dtype):
    return getattr(torch, dtype.numpy.name)


def imported(path):
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)


def random_tensor(dtype, shape, domain=None):
    """Zero-mean, unless a domain is given."""
    if dtype == torch.bool:
        return torch.rand(shape) < 0.5
    if dtype.is_complex:
        return torch.complex(*(random_tensor(dtype.to_real(), shape, domain) for _ in range(2)))
    if dtype.is_floating_point:
        wide = torch.empty(shape, dtype=torch.float64)
        return (wide.uniform_(*domain) if domain else wide.normal_()).to(dtype)
    low, high = domain or (-9, 9)
    low = math.ceil(low if dtype.is_signed else max(low, 0))
    return torch.randint(low, max(math.floor(high), low) + 1, shape).to(dtype)


def index(size, *shape):
    return torch.randint(size, shape)


def _formula_samples(op, dtype):
    """Operands of one shape, then ones that broadcast, with a number where one is allowed."""
    required = [p for p in op.parameters if p.default is None]
    if not op.formula or any(p.name not in op.operands for p in required):
        return

    def operand(parameter, shape):
        return random_tensor(dtype, shape, op.entry.domain.get(parameter.name))

    yield call(*(operand(p, (7, 149)) for p in required))
    if len(required) > 1:
        shapes = [(3, 1, 16), (5, 16), (5, 1), ()]
        yield call(*(operand(p, shape) for p, shape in zip(required, shapes)))


def own_samples(op, dtype):
    dtype = torch_dtype(dtype)
    seed(zlib.crc32(op.name.encode()))

    def t(*shape, domain=None, dtype=dtype):
        return random_tensor(dtype, shape, domain)

    scope = {**SCOPE, "call": call, "t": t, "index": index, "dtype": dtype}
    samples = [eval(f"call({text})", scope) for text in op.entry.samples]
    if op.entry.sampler:
        samples += imported(op.entry.sampler)(t, dtype)
    samples = samples or list(_formula_samples(op, dtype))
    return [sample._replace(label=f"sample {i}") for i, sample in enumerate(samples)]


@cache
def _op_db():
    from torch.testing._internal.common_methods_invocations import op_db

    return op_db


def opinfos(op):
    names = op.entry.opinfo
    if names is None:
        names = [(op.entry.reference or "").removeprefix("torch.").removeprefix("Tensor.")]
    found = [info for info in _op_db() if info.name in names or info.full_name in names]
    assert found or not op.entry.opinfo, f"{op.name}: PyTorch has no OpInfo named {names}"
    return found


def inputs_of(info, dtype, device="cpu", requires_grad=False):
    """As `info.sample_inputs` seeds them, without its walks of the stack."""
    made = iter(info.sample_inputs_func(info, device, dtype, requires_grad))
    while True:
        seed(OPINFO_SEED), random.seed(OPINFO_SEED), np.random.seed(OPINFO_SEED)
        if (sample := next(made, None)) is None:
            return
        yield sample


def opinfo_samples(op, dtype):
    dtype, samples = torch_dtype(dtype), []
    for info in opinfos(op):
        if dtype not in info.dtypes | info.dtypesIfCUDA:
            continue
        for i, sample in enumerate(inputs_of(info, dtype)):
            kwargs = {
                k: v for k, v in sample.kwargs.items() if k not in ("requires_grad", "device")
            }
            found = Sample((sample.input, *sample.args), kwargs)
            if op.entry.opinfo_call:
                found = eval(
                    f"call({op.entry.opinfo_call})", {**SCOPE, "call": call, **found._asdict()}
                )
            samples.append(found._replace(label=f"OpInfo {info.full_name} {i}"))
    return samples


def named_arguments(op, sample):
    return dict(zip(op.names, op.arguments(*sample.args, **sample.kwargs)))


def is_skipped(op, sample, dtype):
    """A condition sees the arguments by name, and `args`, `kwargs`, `dtype` and `layout`."""
    try:
        named = named_arguments(op, sample)
    except TypeError:
        named = dict.fromkeys(op.names)
    scope = {**SCOPE, "dtype": torch_dtype(dtype), **named, **sample._asdict()}
    return any(eval(skip.when, scope) for skip in op.entry.skips)


def _in_layout(tensor, layout):
    if layout == "strided":
        room = tensor.new_zeros([2 * size for size in tensor.shape[-1:]] + [*tensor.shape[:-1]])
        return room[::2].movedim(0, -1).copy_(tensor) if tensor.ndim else tensor
    if layout == "misaligned":
        return tensor.new_zeros(tensor.numel() + 1)[1:].view(tensor.shape).copy_(tensor)
    if layout == "broadcast" and tensor.ndim and tensor.numel():
        return tensor[:1].expand_as(tensor)
    if layout == "0-d" and tensor.numel():
        return tensor.flatten()[0].clone()
    return tensor


# "reversed" and "out" are the runner's work. The last three change the problem, and are dropped
# where the reference rejects the result.
LAYOUTS = ("strided", "misaligned", "reversed", "out", "broadcast", "empty", "0-d")
CHANGES_PROBLEM = LAYOUTS[-3:]


def in_layout(op, sample, layout):
    if layout == "empty":
        size = next((t.shape[0] for t in sample.tensors if t.ndim), None)
        changed = sample.map(lambda t: t[:0] if t.ndim and t.shape[0] == size else t)
    elif layout == "broadcast" and op.entry.mutates:
        changed = sample
    else:
        changed = sample.map(lambda tensor: _in_layout(tensor, layout))
    return changed._replace(layout=layout)
