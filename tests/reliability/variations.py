"""Hypothesis strategies that vary an op's samples in dtype, sizes, attributes and layout.

Every draw is from under 100 values. From wider ranges Hypothesis also picks constants that it finds
in the modules loaded so far, and a seed would then give other examples in another order of tests.
"""

import ast
import math
import random
from functools import cache

import torch
from hypothesis import reject
from hypothesis import strategies as st

from baracuda_core.catalog.signature import STATIC
from conformance import samples
from conformance.samples import SCOPE, Sample, call, imported, random_tensor, torch_dtype

# Around the widths of packs, warps and tiles.
SIZES = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 127, 128, 129, 257, 0)
MOST_ELEMENTS = 40_000
_AXES = ("dim", "dim0", "dim1", "dim2", "axis")


def _pick(draw, items):
    if not items:
        reject()
    if len(items) < 100:
        return draw(st.sampled_from(items))
    return items[(draw(st.integers(0, 99)) * 100 + draw(st.integers(0, 99))) % len(items)]


class Resizing(dict):
    """Equal sizes stay equal, which keeps most calls valid."""

    def __init__(self, draw):
        self.draw = draw

    def __missing__(self, size):
        near = [new for new in SIZES if new <= max(2 * size + 1, 9)]
        changes = size > 1 and self.draw(st.booleans())
        self[size] = self.draw(st.sampled_from(near)) if changes else size
        return self[size]


def _tensor_maker(dtype, sizes=None):
    def t(*shape, domain=None, dtype=dtype):
        shape = shape if sizes is None else [sizes[size] for size in shape]
        if math.prod(shape) > 50 * MOST_ELEMENTS:
            raise ValueError("too large")
        return random_tensor(dtype, shape, domain)

    return t


def _from_text(text, dtype, sizes):
    """Each int that is some tensor's size changes wherever it stands, so structure is kept."""
    tree = ast.parse(f"call({text})", mode="eval")
    makers = [n for n in ast.walk(tree) if ast.unparse(getattr(n, "func", n)) in ("t", "index")]
    given = [a for n in makers for a in getattr(n, "args", ()) if isinstance(a, ast.Constant)]
    lengths = {node.value for node in given}
    for node in ast.walk(tree):
        sized = isinstance(node, ast.Constant) and type(node.value) is int and node.value in lengths
        if sized and (node in given or node.value > 3):
            node.value = sizes[node.value]
    scope = {"call": call, "t": _tensor_maker(dtype), "index": samples.index, "dtype": dtype}
    return eval(compile(tree, "<sample>", "eval"), {**SCOPE, **scope})


def _resized(tensor, sizes, matrices):
    """Matrices keep their values, which may have to be definite or invertible."""
    if matrices:
        for axis, size in enumerate(tensor.shape[:-2]):
            tensor = tensor.index_select(axis, torch.randint(max(size, 1), (size and sizes[size],)))
        return tensor
    shape = [sizes[size] for size in tensor.shape]
    if shape == list(tensor.shape) or not tensor.numel():
        return tensor.new_empty(shape) if not tensor.numel() else tensor
    if tensor.is_floating_point() and tensor.float().isfinite().all():
        return random_tensor(tensor.dtype, shape, [*map(float, tensor.double().aminmax())])
    return tensor.flatten()[torch.randint(tensor.numel(), shape)]


@cache
def _opinfo_samples(op, dtype):
    samples.seed(0)
    state = random.getstate()  # Hypothesis forbids a strategy to change it
    found = samples.opinfo_samples(op, dtype)
    random.setstate(state)
    return [sample for sample in found if not samples.is_skipped(op, sample, dtype)]


def _broadcasting(draw, op, dtype):
    shape = draw(st.lists(st.sampled_from(SIZES), max_size=4))
    if math.prod(shape) > MOST_ELEMENTS:
        shape = shape[:2]

    def operand(i, name):
        own = shape[draw(st.integers(0, len(shape))) if i else 0 :]
        own = [1 if i and draw(st.integers(0, 3)) == 3 else size for size in own]
        return random_tensor(dtype, own, op.entry.domain.get(name))

    return call(*(operand(i, p.name) for i, p in enumerate(op.parameters) if p.default is None))


def _shaped(draw, op, dtype):
    theirs, entry = _opinfo_samples(op, dtype), op.entry
    dtype, sizes = torch_dtype(dtype), Resizing(draw)
    plain = op.formula and all(p.default or p.name in op.operands for p in op.parameters)
    sources = ["text"] * bool(entry.samples) + ["sampler"] * bool(entry.sampler)
    sources += ["broadcast"] * bool(plain and not sources) + ["opinfo"] * bool(theirs)
    match _pick(draw, sources):
        case "text":
            return _from_text(_pick(draw, entry.samples), dtype, sizes)
        case "sampler":
            return _pick(draw, [*imported(entry.sampler)(_tensor_maker(dtype, sizes), dtype)])
        case "broadcast":
            return _broadcasting(draw, op, dtype)
    return _pick(draw, theirs).map(lambda t: _resized(t, sizes, op.family == "linalg"))


@cache
def _seen_attributes(op, dtype):
    """The values that each parameter takes anywhere in the op's samples."""
    seen = {}
    own = [s for s in samples.own_samples(op, dtype) if not samples.is_skipped(op, s, dtype)]
    for sample in own + _opinfo_samples(op, dtype):
        for name, value in samples.named_arguments(op, sample).items():
            if not Sample((value,), {}).tensors:
                seen.setdefault(name, {})[repr(value)] = value
    return {name: [*values.values()] for name, values in seen.items()}


def _with_other_attributes(draw, op, sample, seen):
    named = samples.named_arguments(op, sample)
    rank = next((tensor.ndim for tensor in sample.tensors), 0)
    choices = {}
    for parameter in op.parameters:
        options = [*seen.get(parameter.name, ())]
        if parameter.types == ("bool",) and parameter.name != "inplace":
            options = [False, True]
        elif parameter.name in _AXES and parameter.keying == STATIC:
            options += range(-rank, rank)
        if len(options) > 1 and parameter.name not in ("device", "dtype", "generator", "inplace"):
            choices[parameter.name] = options
    args, kwargs = list(sample.args), dict(sample.kwargs)
    variadic = any(parameter.variadic for parameter in op.parameters)
    for _ in range(draw(st.integers(0, 2)) if choices and not variadic else 0):
        name = _pick(draw, [*choices])
        value, place = _pick(draw, choices[name]), op.names.index(name)
        if place < len(args):
            args[place] = value
        elif repr(value) != repr(named[name]) or name in kwargs:
            kwargs[name] = value
    return Sample(tuple(args), kwargs)


def _laid_out(draw, tensor):
    """The same values, with axes in any order, gaps between elements and rows, and an offset."""
    if not tensor.numel() or not draw(st.integers(0, 3)):
        return tensor
    strides, step = [0] * tensor.ndim, draw(st.sampled_from([1, 1, 1, 2, 3]))
    for axis in reversed(draw(st.permutations(range(tensor.ndim)))):
        strides[axis] = step
        step = step * tensor.shape[axis] + draw(st.sampled_from([0, 0, 0, 1, 8]))
    offset = draw(st.sampled_from([0, 0, 1, 2, 4, 8]))
    # Whatever reads a gap meets NaN or -1.
    room = torch.full(((offset + step) * tensor.element_size(),), 0xFF, dtype=torch.uint8)
    return room.view(tensor.dtype).as_strided(tensor.shape, strides, offset).copy_(tensor)


@st.composite
def calls(draw, op):
    """A dtype and a Sample, which the op's reference may yet refuse."""
    usual = [dtype for dtype in op.dtypes if dtype.name in ("float32", "bfloat16")]
    dtype = draw(st.sampled_from([*usual, *op.dtypes]))
    seen = _seen_attributes(op, dtype)
    samples.seed(draw(st.integers(0, 99)))
    try:
        sample = _with_other_attributes(draw, op, _shaped(draw, op, dtype), seen)
    except (RuntimeError, ValueError, IndexError, TypeError, ZeroDivisionError, AssertionError):
        reject()  # the sample's own code cannot take these sizes
    if sum(tensor.numel() for tensor in sample.tensors) > 10 * MOST_ELEMENTS:
        reject()
    layout = draw(st.sampled_from(["strided", "strided", "strided", "reversed", "out"]))
    if not all(tensor.numel() for tensor in sample.tensors):
        layout = "empty"
    return dtype, sample.map(lambda tensor: _laid_out(draw, tensor))._replace(layout=layout)
