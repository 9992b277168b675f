"""A warm fused function does not run, and yet nothing that it reads goes stale."""

import enum
import math
import types

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import baracuda_core as bc
import baracuda_torch as bt
from warm import codes_run

X = torch.linspace(-2, 2, 12).view(3, 4)
SCALE = 2.0


def runs(function, call):
    """How often its code runs in a call, once that is warm."""
    return codes_run(call).count(function.__code__)


def helper(x, shift=1.0, *, sign=1):
    return sign * x * SCALE + shift


class Mode(enum.Enum):
    PLAIN, NEGATED = range(2)


class Layer(torch.nn.Module):
    factor = 3

    def __init__(self):
        super().__init__()
        self.weight, self.bias = torch.nn.Parameter(torch.rand(4)), None
        self.config = types.SimpleNamespace(eps=1e-2, sizes=[1, 3])
        self.act, self.mode = F.silu, Mode.PLAIN

    def scaled(self, x):
        return x * self.factor / math.sqrt(self.weight.shape[0])

    def forward(self, x):
        y = F.rms_norm(self.scaled(x), (4,), self.weight, self.config.eps)
        y = y if self.bias is None else y + self.bias
        a, b = helper(self.act(y)).split(self.config.sizes, -1)
        return [a * 2, (b * 2 if self.training else b * 3, 7)]


CHANGES = {
    "a parameter": lambda m, layer: m.setattr(layer, "weight", torch.nn.Parameter(torch.rand(4))),
    "None to a tensor": lambda m, layer: m.setattr(layer, "bias", torch.rand(4)),
    "a nested number": lambda m, layer: m.setattr(layer.config, "eps", 0.5),
    "a list": lambda m, layer: layer.config.sizes.reverse(),
    "a function": lambda m, layer: m.setattr(layer, "act", torch.tanh),
    "to a lambda": lambda m, layer: m.setattr(layer, "act", lambda x: x * x),
    "to a module": lambda m, layer: setattr(layer, "act", torch.nn.GELU()),
    "a flag": lambda m, layer: layer.eval(),
    "a class attribute": lambda m, layer: m.setattr(Layer, "factor", -1),
    "to a property": lambda m, layer: m.setattr(Layer, "factor", property(lambda _: -2)),
    "a method": lambda m, layer: m.setattr(Layer, "scaled", lambda _, x: x + 1),
    "a helper's global": lambda m, layer: m.setitem(globals(), "SCALE", -0.0),
    "a helper's default": lambda m, layer: m.setattr(helper, "__defaults__", (4.0,)),
    "a keyword's default": lambda m, layer: m.setitem(helper.__kwdefaults__, "sign", -1),
    "a helper": lambda m, layer: m.setitem(globals(), "helper", lambda x: x - 1),
    "a helper's code": lambda m, layer: m.setattr(
        helper, "__code__", (lambda x, shift, *, sign: x - shift).__code__
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_seen(change, monkeypatch):
    layer = Layer()
    forward = types.FunctionType(Layer.forward.__code__.replace(), globals())  # with new guards
    fused = bt.fuse(forward)
    assert runs(forward, lambda: fused(layer, X)) == 0
    CHANGES[change](monkeypatch, layer)
    for _ in range(2):
        ours, theirs = fused(layer, X), layer(X)
        assert_close(ours, theirs)
        assert_close(*(torch.autograd.grad(y[0].sum(), layer.weight) for y in (ours, theirs)))


def effects():
    state, log, w = types.SimpleNamespace(n=0), [], torch.ones(())
    count, table = 0, {"n": 0}

    def by_nonlocal(x):
        nonlocal count
        count += 1
        return x * count

    def by_attribute(x):
        state.n += 1
        return x * state.n

    def by_list(x):
        log.append(0)
        return x * len(log)

    def by_dict(x):
        table["n"] += 1
        return x * table["n"]

    def by_tensor(x):
        return x * w.add_(1).item() - x

    def by_iterator(x, numbers=iter(range(1, 9))):  # noqa: B008
        return x * next(numbers)

    def by_a_caught_error(x):
        try:
            state.n += 1
        except Exception:
            return x
        return x * state.n

    return [f for name, f in locals().items() if name.startswith("by_")]


@pytest.mark.parametrize("k", range(7))
def test_an_effect_happens_once_a_call(k):
    fused = bt.fuse(effects()[k])
    assert_close([fused(X) for _ in range(3)], [X, 2 * X, 3 * X])


def test_identity_and_values_are_not_guessed():
    layer, w = Layer(), torch.ones(())
    by_identity = bt.fuse(lambda x: x * 1 if layer.mode is Mode.PLAIN else -x)
    by_value = bt.fuse(lambda x: x * 1 if w > 0 else -x)
    assert_close([by_identity(X), by_value(X)], [X, X])
    layer.mode, w.data = Mode.NEGATED, -w
    assert_close([by_identity(X), by_value(X)], [-X, -X])


def test_numbers_that_compare_equal_are_told_apart():
    fused, x = bt.fuse(lambda x, n: x * n), torch.arange(3)
    assert [fused(x, n).dtype for n in (1, 1.0, True)] == [torch.int64, torch.float32, torch.int64]
    assert [fused(X[2], n).signbit().all() for n in (0.0, -0.0)] == [False, True]


def test_one_tensor_in_two_places():
    x, y = X.clone().requires_grad_(), (X + 1).requires_grad_()
    fused = bt.fuse(lambda a, b: a * b - a)
    for a, b in (x, x), (x, y), (y, y):
        ours, theirs = (torch.autograd.grad(z.sum(), [a, b]) for z in (fused(a, b), a * b - a))
        assert_close(ours, theirs)


def test_modes_are_part_of_the_key():
    def function(x, w, n):
        return bt.linear(x, w), n / 2, x.detach() * 2

    fused, w, n = bt.fuse(function), torch.ones(2, 4, requires_grad=True), torch.arange(3)
    assert runs(function, lambda: fused(X, w, n)) == 0
    assert [y.requires_grad for y in fused(X, w, n)] == [True, False, False]
    with torch.autocast("cpu"):
        assert fused(X, w, n)[0].dtype is torch.bfloat16
    torch.set_default_dtype(torch.float64)
    try:
        assert fused(X, w, n)[1].dtype is torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("used", [True, False])
def test_each_call_draws_as_plain_calls_do(used):
    def function(x):
        first, second = bt.dropout(x, 0.5), bt.dropout(x, 0.25)
        return first - second if used else second

    found = []
    for each in (function, bt.fuse(function)):
        torch.manual_seed(0)
        found.append([each(X) for _ in range(3)])
    assert_close(*found)


@pytest.mark.parametrize("wrt", [None, "w", ["w", "x"]])
def test_vjp(wrt):
    b = np.ones(4, "float32")

    def function(x, w):
        return bc.ops.tanh(x * w + b), x * x

    def call():
        return bc.vjp(bc.fuse(function), X, X[0], wrt=wrt)[1](X + 1, X - 1)

    assert runs(function, call) == 0
    x, w = X.clone().requires_grad_(), X[0].clone().requires_grad_()
    theirs = torch.autograd.grad([(x * w + 1).tanh(), x * x], [x, w], [X + 1, X - 1])
    assert_close([*map(torch.from_dlpack, call())], [*theirs[wrt == "w" :]])
