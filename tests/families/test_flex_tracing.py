"""What flex_attention's mods may close over, what that costs, and what they cannot do."""

from dataclasses import dataclass
from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import baracuda_core as bc
import baracuda_jax as bj
import baracuda_torch as bt
from baracuda_core.api import precompile
from baracuda_core.api.trace import Trace
from baracuda_core.families.attention import lowering
from references.attention_prefill import flex_attention

Q, K, V = torch.randn(3, 2, 2, 6, 8, generator=torch.Generator().manual_seed(0))
SLOPES = None


def by_global(score, b, h, i, j):
    return score + SLOPES[h] * j


def by_argument(score, b, h, i, j, slopes):
    return score + slopes[h] * j


@dataclass
class Holder:
    slopes: object

    def __call__(self, *pair):
        return by_argument(*pair, self.slopes)

    def method(self, score, b, h, i, j):
        return score + self.own[h] * j

    @property
    def own(self):
        return self.slopes


def ways(slopes):
    named, listed, holder = {"slopes": slopes}, [1, (slopes,)], Holder(slopes)
    return {
        "global": by_global,
        "partial": partial(by_argument, slopes=slopes),
        "default": lambda score, b, h, i, j, slopes=slopes: score + slopes[h] * j,
        "dict": lambda *pair: by_argument(*pair, named["slopes"]),
        "list": lambda *pair: by_argument(*pair, listed[1][0]),
        "attribute": lambda score, b, h, i, j: score + holder.slopes[h] * j,
        "callable": holder,
        "property": holder.method,
        "computed": lambda score, b, h, i, j: score + (slopes[None] * 4)[0][h] * j / 4,
    }


@pytest.mark.parametrize("way", ways(None))
@pytest.mark.parametrize(
    ("package", "array"),
    [(bt, torch.tensor), (bc.ops, np.array), (bj, jnp.array), (bc.ops, bc.asarray)],
    ids=["torch", "numpy", "jax", "core"],
)
def test_each_way_to_reach_a_tensor(package, array, way, monkeypatch):
    for values in np.float32([[0.5, -1], [2, 0.25]]):
        monkeypatch.setitem(globals(), "SLOPES", slopes := array(values))
        y, _ = package.flex_attention(*(array(x.numpy()) for x in (Q, K, V)), ways(slopes)[way])
        wanted, _ = flex_attention(Q, K, V, partial(by_argument, slopes=torch.tensor(values)))
        assert_close(torch.from_dlpack(y), wanted)


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.bias, self.window, self.gain = torch.nn.Parameter(torch.randn(2, 32)), 3, 0.5

    def score_mod(self, score, b, h, i, j):
        return score * self.gain + self.bias[h, j - i]

    def forward(self, q, k, v, attend=bt.flex_attention):
        return attend(q, k, v, self.score_mod, lambda b, h, i, j: abs(i - j) < self.window)[0]


@pytest.mark.parametrize("mode", ["eager", "fused", "compiled", "dynamic", "backend eager"])
def test_nothing_is_stale(mode):
    layer = Layer()
    torch.compiler.reset()
    compiler = "eager" if mode == "backend eager" else "aot_eager"
    run = {"eager": layer, "fused": bt.fuse(lambda *qkv: layer.forward(*qkv) * 1)}.get(mode)
    run = run or torch.compile(
        layer, fullgraph=True, backend=compiler, dynamic=mode == "dynamic" or None
    )
    changes = [
        lambda: None,
        lambda: layer.bias.data.normal_(),
        lambda: setattr(layer, "bias", torch.nn.Parameter(torch.randn(2, 32))),
        lambda: setattr(layer, "bias", torch.nn.Parameter(torch.randn(2, 20))),
        *(partial(setattr, layer, "window", n) for n in (1, 5, 2)),
        *(partial(setattr, layer, "gain", x) for x in (2.0, -0.25)),
    ]
    for step, change in enumerate(changes):
        change()
        qkv = torch.randn(3, 2, 2, 6 + step // 4, 8).unbind()
        made = run(*qkv), layer(*qkv, flex_attention)
        assert_close(*((y, torch.autograd.grad(y.sin().sum(), layer.bias)) for y in made))


def test_compiled_within_a_checkpoint():
    layer, q = Layer(), Q.clone().requires_grad_()
    torch.compiler.reset()
    run = torch.compile(
        partial(checkpoint, layer, use_reentrant=False), fullgraph=True, backend="aot_eager"
    )
    made = run(q, K, V), layer(q, K, V, flex_attention)
    assert_close(*(torch.autograd.grad(y.sin().sum(), (q, layer.bias)) for y in made))


@pytest.mark.parametrize(
    "score_mod",
    [
        lambda s, b, h, i, j: (
            s + (j - i) * torch.exp2(-(h + 1) * 4.0) - (i - j) ** 2 / 2 ** (h + 3)
        ),
        lambda s, b, h, i, j: torch.max(s, s * 2) + torch.minimum(s, torch.tensor(0.3)),
        lambda s, b, h, i, j: s * Q[b, h, 0, torch.log(1.0 + abs(i - j)).long()],
        lambda s, b, h, i, j: s * Q[:, 1][b][(i - j).clamp(-2, 2)][-3],
        lambda s, b, h, i, j: (s * (i > j).to(s.dtype)).masked_fill(
            torch.logical_and(i < j, h > 0), -1e9
        ),
    ],
)
def test_pytorchs_functions(score_mod):
    found = bt.flex_attention(Q, K, V, score_mod).output
    pairs = torch.cartesian_prod(*map(torch.arange, (2, 2, 6, 6)))
    scores = Q.double() @ K.double().mT / 8**0.5
    modified = torch.stack([score_mod(scores[(*at,)], *at) for at in pairs])
    assert_close(found, (modified.view(scores.shape).softmax(-1) @ V.double()).float())


def test_a_warm_call_traces_nothing(monkeypatch):
    layer, opaque = Layer(), ways(torch.ones(2))["dict"]
    bt.flex_attention(Q, K, V, opaque)  # which must not slow the others down
    layer(Q, K, V)
    monkeypatch.setattr(Trace, "call", None)
    layer.bias = torch.nn.Parameter(torch.randn(2, 32))
    assert_close(layer(Q, K, V), layer(Q, K, V, flex_attention))


def launches(mask_mod, score_mod=None, length=512, **options):
    q = bc.Spec((2, 4, length, 64), "bfloat16")
    function = bc.fuse(lambda q: bc.ops.flex_attention(q, q, q, score_mod, mask_mod), **options)
    return function.explain(q, arch="sm_90a").launches


def test_a_band_needs_no_pass_over_the_mask():
    assert "mask_coverage" not in launches(lambda b, h, i, j: (i >= j) & (i - j < 100))
    assert "mask_coverage" in launches(lambda b, h, i, j: (i >= j) | (j < 100))


def test_new_lengths_and_numbers_need_no_new_kernels(monkeypatch):
    def kernels(length, block, cap):
        @bc.fuse
        def attend(q, bias):
            def score_mod(score, b, h, i, j):
                return cap * bc.ops.tanh(score / cap) + bias[h, i - j + length - 1]

            return bc.ops.flex_attention(
                q, q, q, score_mod, lambda b, h, i, j: i // block == j // block
            )

        specs = bc.Spec((2, 4, length, 64), "bfloat16"), bc.Spec((4, 2 * length - 1), "float32")
        found = attend.precompile(*specs, arch="sm_90a")
        return {kernel for kernel in found if "attention" in kernel.source}

    monkeypatch.setattr(precompile, "compiled", lambda _, kernels: kernels)
    assert kernels(500, 64, 30.0) == kernels(777, 100, 50.0) != set()


@pytest.mark.parametrize("backend", ["simulator80"])
def test_a_fixed_order_is_refused_where_it_would_take_too_much_memory(device, monkeypatch):
    monkeypatch.setattr(lowering, "_MOST_ORDERED_PAIRS", 100)
    bias, prefer = torch.zeros(6, requires_grad=True), bc.Preference(deterministic=True)
    y, _ = bt.flex_attention(Q, K, V, lambda s, b, h, i, j: s + bias[i - j], prefer=prefer)
    with pytest.raises(bc.UnsupportedError, match="to fix the order of the gradient"):
        y.sum().backward()


TABLE, ROWS = torch.zeros(5), torch.zeros(2, 6)


@pytest.mark.parametrize(
    ("score_mod", "mask_mod", "error", "message"),
    [
        (lambda s, b, h, i, j: s + TABLE[j], None, IndexError, r"score_mod .* \(5,\) by 0 to 5"),
        (None, lambda b, h, i, j: TABLE[-1 - i] > 0, IndexError, "mask_mod .* by -6 to -1"),
        (lambda s, b, h, i, j: s + TABLE[:0][i % 2], None, IndexError, "out of range"),
        (lambda s, b, h, i, j: s + TABLE[b, h], None, IndexError, "too many indices"),
        (lambda s, b, h, i, j: s + TABLE[s], None, IndexError, "integers or masks, not by"),
        (lambda s, b, h, i, j: s + ROWS[b], None, TypeError, "index each of its axes"),
        (lambda s, b, h, i, j: s + TABLE, None, TypeError, "index each of its axes"),
        (lambda s, b, h, i, j: s - ROWS[b].sum(), None, ValueError, "sum is not pointwise"),
        (lambda s, b, h, i, j: s - s.amax(), None, ValueError, r"line \d+.*amax is not pointwise"),
        (lambda s, b, h, i, j: s if i > j else 0, None, ValueError, "no value to branch on"),
        (None, lambda b, h, i, j: i > j and j > 0, ValueError, "no value to branch on"),
        (
            None,
            lambda b, h, i, j: i - j,
            TypeError,
            "mask_mod returns int64; it must return a bool",
        ),
        (lambda s, b, h, i, j: i > j, None, TypeError, "score_mod returns bool"),
        (lambda s, b, h, i, j: None, None, TypeError, "score_mod returns None"),
        (lambda s, b, h, i, j: (s, s), None, TypeError, "score_mod returns"),
        (lambda b, h, i, j: i > j, None, TypeError, r"score_mod must take \(score, b, h, i, j\)"),
        (None, lambda i, j: i > j, TypeError, r"mask_mod must take \(b, h, i, j\)"),
        (None, ROWS, TypeError, "'mask_mod' must be None or a function"),
    ],
)
def test_errors(score_mod, mask_mod, error, message):
    with pytest.raises(error, match=f"flex_attention.*{message}"):
        bt.flex_attention(Q, K, V, score_mod, mask_mod)


@pytest.mark.parametrize(
    "backend", ["cpu", "simulator80", pytest.param("cuda", marks=pytest.mark.gpu)]
)
def test_a_bad_index_from_a_tensor(device):
    q, table = Q.to(device), TABLE.to(device)
    ids = torch.tensor([0, -5, 4, 2**32 + 1, 1, 2], device=device)
    with pytest.raises(IndexError, match=r"score_mod reads the index \d{10},"):
        bt.flex_attention(q, q, q, lambda s, b, h, i, j: s + table[ids[j]])
        bc.synchronize()


def test_out():
    out = torch.empty_like(Q), torch.empty(Q.shape[:3])
    mods = None, lambda b, h, i, j: i >= j
    assert bt.flex_attention(Q, K, V, *mods, out=out).output is out[0]
    assert_close(out, flex_attention(Q, K, V, *mods))
