"""Seeded random graphs of ops, each with what PyTorch makes of it in float64.

How close a result must be depends on the graph. So PyTorch runs it a few more times, with relative
noise of each dtype's rounding error on what every op reads and writes.
"""

import random
import re
from contextlib import suppress
from math import prod
from typing import NamedTuple

import torch
import torch.nn.functional as F

import baracuda_torch as bt

NOISY_RUNS = 3
HALVES = [torch.bfloat16, torch.float16]
PALETTES = [
    *[[torch.float64]] * 4,
    [torch.float64, torch.complex128],
    [torch.float32],
    [torch.float32, torch.float64, torch.complex64],
    [torch.bfloat16],
    [torch.float32, *HALVES],
]
SMALL = [(2, 3, 4, 6), (1, 2, 4, 8), (1, 3, 5, 6), (4, 4, 2, 16), (0, 1, 2, 3)]
MEDIUM = [(3, 16, 128), (2, 5, 301), (70, 3, 24), (1, 2, 9001)]
# Packs, ragged rows, rows that take a cluster or are streamed, and reductions that are split.
LARGE = [(3, 64, 128), (2, 37, 1001), (5, 2, 40001), (1, 3, 262144), (700, 9, 24), (8, 300, 264)]
LARGE += [(1, 4099, 33), (2, 270, 4096), (100003, 1, 6)]


def inexact(x):
    return x.is_floating_point() or x.is_complex()


def widened(x):
    return x.to(torch.promote_types(x.dtype, torch.float64)) if inexact(x) else x


def epsilon(x):
    return torch.finfo(x.dtype).eps if inexact(x) else 0.0


def largest(x):
    return x.detach().abs().max().item() if x.numel() else 0.0


class Torch:
    """PyTorch under our names. If it is `wide`, no conversion rounds."""

    def __init__(self, wide):
        self.wide = wide

    def __getattr__(self, name):
        name = name.removeprefix("linalg_")
        return next(getattr(m, name) for m in (F, torch, torch.linalg) if hasattr(m, name))

    def astype(self, x, dtype):
        return x.to(widened(torch.empty(0, dtype=dtype)).dtype if self.wide else dtype)

    def layer_norm(self, x, shape, weight, bias, eps):
        """PyTorch's own has no second derivative with a bias alone."""
        return F.layer_norm(x, shape, weight, None, eps) + (0 if bias is None else bias)

    def dropout(self, x, p, generator):
        """The mask is the plain op's."""
        return x * (bt.dropout(torch.ones(x.shape), p, generator=generator) != 0) / (1 - p)

    def rope(self, x, cos, sin, positions, interleaved):
        rows = slice(x.shape[1]) if positions is None else positions
        c, s, n = cos[rows][..., None, :], sin[rows][..., None, :], cos.shape[1]
        axis = -1 if interleaved else -2
        a, b = x[..., : 2 * n].unflatten(-1, (n, 2) if interleaved else (2, n)).unbind(axis)
        turned = torch.stack([a * c - b * s, b * c + a * s], axis).flatten(-2)
        return torch.cat([turned, x[..., 2 * n :]], -1).to(x.dtype)


class Value(NamedTuple):
    name: str
    plain: torch.Tensor  # as PyTorch computes it in the graph's own dtypes
    runs: list  # in float64: the reference, and then the noisy ones

    def __repr__(self):
        return self.name

    def __getattr__(self, name):
        return getattr(self.plain, name)


class Unsuitable(Exception):
    """The generator tries another op."""


def need(condition):
    if not condition:
        raise Unsuitable


def spread(runs):
    return max(largest(run - runs[0]) for run in runs[1:]) if inexact(runs[0]) else 0.0


class Graph:
    """`lines` are Python, so a failure prints the function that shows it."""

    def __init__(self, seed, lengths=SMALL, most_ops=14):
        self.random, self.noise = random.Random(seed), torch.Generator().manual_seed(seed)
        self.choice, self.chance = self.random.choice, lambda p: self.random.random() < p
        self.lengths, self.palette = self.choice(lengths), self.choice(PALETTES)
        self.most = 4 * prod(n or 1 for n in self.lengths)
        self.inputs, self.values, self.lines = [], [], []
        rank = self.choice([0, 1, 2, 2, 3, 3, 3, 4]) if lengths is SMALL else 3
        self.input(self.random.sample(self.lengths, rank) if lengths is SMALL else self.lengths)
        count = self.random.randint(2, most_ops)
        while len(self.lines) < count:
            inputs, values, lines = len(self.inputs), len(self.values), len(self.lines)
            try:
                self.choice(STEPS)(self, self.pick())
            except Unsuitable:
                del self.inputs[inputs:], self.values[values:], self.lines[lines:]
        words = re.findall(r"\w+", " ".join(self.lines))
        unread = [x for x in self.values[:-1] if words.count(x.name) < 2 and self.chance(0.6)]
        others = self.random.choices(self.values, k=self.choice([0, 0, 0, 1, 2]))
        self.outputs = [self.values[-1], *unread, *others]
        self.epsilon = max(epsilon(x.plain) for x in self.values + self.inputs)

    def __repr__(self):
        described = (f"# {x}: {x.dtype} {tuple(x.shape)} {x.stride()}" for x in self.inputs)
        body = "".join(f"    {line}\n" for line in [*self.lines, f"return {self.outputs}"])
        return "\n".join([*described, f"def f(ops, {', '.join(map(str, self.inputs))}):", body])

    def function(self):
        exec(repr(self), scope := {"torch": torch})
        return scope["f"]

    def pick(self, suits=lambda _: True):
        """Mostly one of the latest values, so that graphs are deep."""
        need(found := [x for x in self.values if suits(x)])
        return self.choice(found if self.chance(0.3) else found[-self.choice([1, 1, 2]) :])

    def axis(self, x):
        need(x.ndim)
        return -1 if self.chance(0.4) else self.random.randrange(x.ndim)

    def randn(self, shape, dtype):
        wide = widened(torch.empty(0, dtype=dtype)).dtype
        return torch.randn(tuple(shape), dtype=wide, generator=self.noise).to(dtype)

    def given(self, tensor):
        runs = [widened(tensor).contiguous().clone() for _ in range(1 + NOISY_RUNS)]
        runs = [run.requires_grad_(inexact(run)) for run in runs]
        self.inputs.append(made := Value(f"x{len(self.inputs)}", tensor, runs))
        return made

    def indices(self, high, shape):
        need(high)
        return self.given(torch.randint(high, tuple(shape), generator=self.noise))

    def input(self, shape, dtype=None):
        dtype = dtype or self.choice(self.palette * 8 + [torch.int64, torch.int32, torch.bool])
        x = self.randn(shape, dtype if dtype in self.palette else torch.float64)
        x = x > 0 if dtype is torch.bool else x if dtype in self.palette else (2 * x).to(dtype)
        if x.ndim and self.chance(0.3):
            d = self.axis(x)
            x = self.choice(
                [
                    x.transpose(d, -1).contiguous().transpose(d, -1),
                    torch.stack([x, x], -1)[..., 1],
                    torch.cat([x, x], d).narrow(d, min(x.shape[d], 1), x.shape[d]),
                    x.narrow(d, 0, min(x.shape[d], 1)).expand(x.shape),
                ]
            )
        self.values.append(made := self.given(x))
        return made

    def beside(self, x, dtype=None):
        """An old value or a new input that broadcasts with x."""

        def suits(y):
            pairs = zip(x.shape[::-1], y.shape[::-1])
            return all(1 in (m, n) or m == n for m, n in pairs) and dtype in (None, y.dtype)

        if self.chance(0.6) and any(map(suits, self.values)):
            return self.choice([y for y in self.values if suits(y)])
        shape = [1 if self.chance(0.3) else n for n in x.shape]
        return self.input(shape[self.choice([0, 0, len(shape) - 1, 1, 4]) :], dtype)

    def clear_of(self, x, distances):
        """For an op that jumps: rounding must not take x across."""
        need(not x.is_complex())
        if noise := spread(x.runs):
            found = distances(x.runs[0].detach())
            need(not found.numel() or found.abs().min() > 20 * noise)

    def _noisy(self, x, like):
        return x * (1 + epsilon(like) * self.randn(x.shape, torch.float64)) if inexact(x) else x

    def emit(self, text, exact=False, several=False):
        """One line. An `exact` op only moves elements. Returns its last result."""
        code = compile(f"[*{text}]" if several else f"[{text}]", "<graph>", "eval")
        read = {x.name: x for x in self.inputs + self.values if x.name in code.co_names}

        def results(wide, tensors):
            return eval(code, {"ops": Torch(wide), "torch": torch, **tensors})

        # A column and a row broadcast to terabytes, which a system that overcommits would fill.
        with suppress(RuntimeError):
            need(torch.broadcast_shapes(*(x.plain.shape for x in read.values())).numel() < 2**28)
        try:
            plain = results(False, {name: x.plain for name, x in read.items()})
        except (RuntimeError, IndexError, TypeError, ValueError):  # PyTorch refuses it
            raise Unsuitable from None
        need(all(y.numel() <= self.most and y.ndim <= 5 for y in plain) and 0 < len(plain) < 7)
        need(torch.complex32 not in [y.dtype for y in plain])
        runs = []
        for k in range(1 + NOISY_RUNS):
            noisy = self._noisy if k and not exact and inexact(plain[0]) else lambda x, _: x
            made = results(True, {name: noisy(x.runs[k], plain[0]) for name, x in read.items()})
            runs.append([noisy(widened(y).contiguous(), like) for y, like in zip(made, plain)])
        need(all(largest(y * 1) < 1e3 for y in runs[0]))
        first = len(self.values)
        self.values += (
            Value(f"v{first + k}", *pair) for k, pair in enumerate(zip(plain, zip(*runs)))
        )
        self.lines.append(f"{', '.join(map(str, self.values[first:]))}{',' * several} = {text}")
        return self.values[-1]


STEPS = []


def step(weight):
    return lambda function: STEPS.extend([function] * weight)


def real(x):
    need(x.is_floating_point())
    return x


@step(6)
def unary(g, x):
    need(x.dtype is not torch.bool)
    texts = ["ops.tanh({})", "ops.sin({})", "-{}", "ops.sigmoid({})", "{} ** 2", "ops.exp({} / 4)"]
    if x.is_complex():
        texts = ["ops.sin({})", "ops.real({})", "ops.imag({})", "ops.conj_physical({})"]
    elif x.is_floating_point():
        texts += ["ops.gelu({})", "ops.silu({})", "ops.softplus({})", "ops.rsqrt({0} * {0} + 1)"]
    g.emit(g.choice(texts).format(x))


@step(2)
def jump(g, x):
    need(x.dtype is not torch.bool)
    g.clear_of(x, lambda x: torch.stack([x, x - 0.5]))
    g.emit(g.choice(["ops.relu({})", "abs({})", "{} > 0", "ops.clamp({}, 0, 0.5)"]).format(x))


@step(10)
def binary(g, x):
    y = g.beside(x)
    texts = ["{} + {}", "{} - {}", "{} * {}", "{} * {}"]
    texts += [] if y.is_complex() else ["{0} / ({1} * {1} + 1)"]
    g.emit(
        g.choice(texts).format(
            *((x, y) if g.chance(0.7) or y.is_complex() or x.is_complex() else (y, x))
        )
    )


@step(2)
def with_number(g, x):
    number = g.choice([1, 2, -3, 0.5, 1.0, 0.0, -1.25])
    g.emit(g.choice([f"{x} * {number}", f"{number} - {x}", f"{x} + {number}", f"{x} / 3"]))


@step(2)
def choose(g, x):
    mask, y = g.beside(x, torch.bool), g.beside(x)
    need(x.is_complex() == y.is_complex())
    g.emit(g.choice([f"ops.where({mask}, {x}, {y})", f"ops.masked_fill({x}, {mask}, 2)"]))


@step(2)
def convert(g, x):
    dtype = g.choice(g.palette)
    need(dtype.is_complex or not x.is_complex())
    g.emit(f"ops.astype({x}, {dtype})")


@step(3)
def reshape(g, x):
    need(x.numel())
    shape, left = [], x.numel()
    for _ in range(g.choice([0, 1, 1, 2, 3])):
        shape.append(g.choice([n for n in (1, 2, 3, 4, *x.shape) if left % n == 0]))
        left //= shape[-1]
    shape.insert(g.choice([0, len(shape)]), left)
    g.emit(f"{x}.reshape({shape})", exact=True)


@step(2)
def permute(g, x):
    g.emit(f"{x}.permute({g.random.sample(range(x.ndim), x.ndim)})", exact=True)


@step(1)
def broadcast(g, x):
    shape = [g.choice([1, 2, 3]) if n == 1 else n for n in (1, *x.shape)]
    g.emit(f"ops.broadcast_to({x}, {shape})", exact=True)


@step(3)
def sliced(g, x):
    d = g.axis(x) % x.ndim
    n = x.shape[d]
    at = g.random.randint(0, n)
    part = g.choice(
        [f"{at}:", f":{at}", f"{n // 2}:", f":{n // 2}", "::2", "1::2", "1::3", at - 1, None]
    )
    g.emit(f"{x}[{':, ' * d}{part}]", exact=True)


@step(3)
def join(g, x):
    d, name = g.axis(x), g.choice(["cat", "cat", "stack"])

    def suits(y):
        pairs = [*zip(x.shape, y.shape)]
        same = (m == n or (name == "cat" and k == d % x.ndim) for k, (m, n) in enumerate(pairs))
        return x.ndim == y.ndim and all(same)

    parts = [x, *(g.pick(suits) for _ in range(g.choice([0, 1, 1, 1, 2, 4])))]
    g.random.shuffle(parts)
    g.emit(f"ops.{name}({parts}, {d})", exact=len({y.dtype for y in parts}) == 1)


@step(2)
def split(g, x):
    d = g.axis(x)
    n = x.shape[d]
    texts = [f"chunk({x}, 2, {d})", f"chunk({x}, 3, {d})", f"split({x}, [1, {n - 1}], {d})"]
    g.emit("ops." + g.choice(texts), exact=True, several=True)


@step(2)
def pad(g, x):
    n = x.shape[d := g.axis(x)]
    ends = g.choice([(n, 0), (0, n), (n, 2 * n), (1, 2), (0, 1), (-1, 1)])
    widths = (0, 0) * (x.ndim - 1 - d % x.ndim) + ends
    g.emit(f"ops.pad({x}, {widths}, value={g.choice([None, 1])})", exact=True)


@step(3)
def rearrange(g, x):
    d = g.axis(x)
    times = [g.choice([1, 2]) for _ in x.shape]
    texts = [
        f"flip({x}, [{d}])",
        f"flip({x}, [0])",
        f"roll({x}, 1, {d})",
        f"tile({x}, {times})",
        f"diagonal({x})",
    ]
    texts += [f"tril({x})", f"triu({x}, 1)", f"repeat_interleave({x}, 2, {d})"]
    g.emit("ops." + g.choice(texts), exact=True)


def _gaps(dims):
    def gaps(x):
        rows = x.movedim(dims, [*range(len(dims))]).flatten(0, len(dims) - 1)
        return rows.topk(min(len(rows), 2), 0).values.diff(dim=0)

    return gaps


@step(8)
def reduction(g, x):
    need(x.ndim)
    dims = g.choice([[g.axis(x)]] * 3 + [[*range(x.ndim)], sorted({0, g.axis(x) % x.ndim})])
    length, keep = prod(x.shape[d] for d in dims), g.chance(0.7)
    name = g.choice(
        [
            "sum",
            "sum",
            "mean",
            "mean",
            "amax",
            "var",
            "logsumexp",
            "argmax",
            "prod",
            "linalg_vector_norm",
        ]
    )
    need(length or name == "sum")
    if name in ("amax", "argmax"):
        need(x.dtype is not torch.bool)
        g.clear_of(x, _gaps(dims))
    if name == "prod":  # float32 rounds products near 1 with a bias, which noise does not have
        need(length < 5000 or x.dtype is torch.float64)
        x = g.emit(f"1 + ops.sin({real(x)}) / {length + 1}")
    if name == "linalg_vector_norm":
        x = g.emit(f"ops.sigmoid({real(x)})")
    if name == "linalg_vector_norm" and g.chance(0.3):
        g.clear_of(x, _gaps(dims))
        return g.emit(f"ops.{name}({x}, torch.inf, {dims}, {keep})")
    need(name != "logsumexp" or x.is_floating_point())
    dims = dims[0] if name in ("argmax", "prod") else dims
    y = g.emit(f"ops.{name}({x}, dim={dims}, keepdim={keep})")
    if keep and g.chance(0.6):
        g.emit(f"{x} {g.choice('*+')} {y}")


@step(4)
def norm(g, x):
    need(real(x).ndim and x.numel())
    shape = [*x.shape[g.choice([-1, -1, -1, -2]) :]]
    weight, bias = (g.input(shape, x.dtype) if g.chance(0.6) else None for _ in range(2))
    texts = [f"rms_norm({x}, {shape}, {weight}, 0.1)"]
    g.emit("ops." + g.choice([*texts, f"layer_norm({x}, {shape}, {weight}, {bias}, 0.1)"]))


@step(3)
def softmax(g, x):
    g.emit(f"ops.{g.choice(['softmax', 'log_softmax'])}({real(x)}, {g.axis(x)})")


@step(2)
def loss(g, x):
    need(real(x).numel())
    options = f"reduction={g.choice(['none', 'mean', 'sum'])!r}"
    name = g.choice(["cross_entropy", "cross_entropy", "nll_loss", "mse_loss"])
    if name == "mse_loss":
        target = g.input(x.shape, x.dtype)
        return g.emit(f"ops.mse_loss({x}, {target}, {options})")
    need(x.ndim > 1)
    target = g.indices(x.shape[1], (x.shape[0], *x.shape[2:]))
    options += g.choice(["", ", ignore_index=0", ", label_smoothing=0.1" * (name != "nll_loss")])
    g.emit(f"ops.{name}({x}, {target}, {options})")


@step(2)
def rope(g, x):
    need(real(x).ndim > 1 and x.numel() and x.shape[-1] > 1)
    x = x if x.ndim == 4 else g.emit(f"{x}.reshape(1, {x.shape[0]}, -1, {x.shape[-1]})", exact=True)
    half = g.choice([x.shape[3] // 2] * 3 + [1])
    cos, sin = (g.given(g.randn((x.shape[1] + 1, half), x.dtype)) for _ in range(2))
    positions = g.indices(x.shape[1] + 1, x.shape[:2]) if g.chance(0.4) else None
    g.emit(f"ops.rope({x}, {cos}, {sin}, {positions}, {g.chance(0.3)})")


@step(4)
def lookup(g, x):
    d, name = g.axis(x) % x.ndim, g.choice(["gather", "gather", "index_select", "embedding"])
    count = g.choice([1, 1, 3, x.shape[d]])
    if name == "embedding":
        need(real(x).ndim == 2)
        return g.emit(f"ops.embedding({g.indices(x.shape[0], (2, count))}, {x})", exact=True)
    shape = [count if k == d else n for k, n in enumerate(x.shape)] if name == "gather" else [count]
    index = g.indices(x.shape[d], shape)
    index = f"{x.shape[d] - 1} - {index}" if g.chance(0.3) else index
    g.emit(f"ops.{name}({x}, {d}, {index})", exact=True)


@step(2)
def dropout(g, x):
    key = g.given(torch.randint(2**31, (4,), dtype=torch.int32, generator=g.noise))
    g.emit(f"ops.dropout({real(x)}, 0.25, generator={key})")


@step(3)
def opaque(g, x):
    d, name = g.axis(real(x)), g.choice(["matmul", "sort", "cumsum"])
    if name == "matmul":
        need(x.shape[-1] < 5000)
        return g.emit(f"{x} @ {g.input((x.shape[-1], g.choice([1, 3, 8])), x.dtype)}")
    if name == "sort":
        g.clear_of(x, lambda x: x.sort(d).values.diff(dim=d))
        return g.emit(f"ops.sort({x}, dim={d}, stable=True)", exact=True, several=True)
    g.emit(f"ops.cumsum({x}, {d})")
