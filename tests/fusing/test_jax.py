"""Fused functions under JAX's transforms, against the same function of JAX's own ops."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import baracuda_jax as bj


@pytest.fixture(autouse=True)
def on_the_host():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def randn(*shape, seed=0):
    return jnp.asarray(np.random.default_rng([seed, *shape]).normal(size=shape), jnp.float32)


def assert_close(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected)):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)


def rms_norm(x, w):
    return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6) * w


def heads(h):
    return h.reshape(len(h), 2, -1).swapaxes(1, 2)


@bj.fuse
def fused(x, w):
    h = heads(bj.rms_norm(x * 2 + 1, w.shape, 1 + w, 1e-6))
    return bj.softmax(h[..., 0] * bj.silu(h[..., 1]), -1) * h.sum(axis=(1, 2))[:, None]


def plain(x, w):
    h = heads(rms_norm(x * 2 + 1, 1 + w))
    return jax.nn.softmax(h[..., 0] * jax.nn.silu(h[..., 1])) * h.sum(axis=(1, 2))[:, None]


def both_passes(f):
    def run(*args):
        y, pullback = jax.vjp(f, *args)
        return y, pullback(jax.tree.map(jnp.cos, y))

    return run


def calls(function, *args):
    return re.findall(r"call=(\w+)\(", str(jax.make_jaxpr(function)(*args)))


TRANSFORMS = {
    "eager": lambda f, x, w: both_passes(f)(x[0], w),
    "jit": lambda f, x, w: jax.jit(both_passes(f))(x[0], w),
    "NumPy": lambda f, x, w: f(np.asarray(x[0]), np.asarray(w)),
    "jvp": lambda f, x, w: jax.jvp(f, (x[0], w), (x[1], w)),
    "hessian": lambda f, x, w: jax.jit(jax.hessian(lambda w: (f(x[0], w) ** 2).mean()))(w),
    "vmap": lambda f, x, w: both_passes(jax.vmap(f, (1, None)))(x, w),
    "vmap of weights": lambda f, x, w: both_passes(jax.vmap(f, (None, 0)))(x[0], x[1]),
    "each example": lambda f, x, w: jax.vmap(both_passes(f), (0, None))(x, w),
    "checkpoint": lambda f, x, w: both_passes(jax.checkpoint(f))(x[0], w),
    "scan": lambda f, x, w: both_passes(
        lambda w: jax.lax.scan(lambda c, x: (c * 0.9, f(x, c)), w, x)
    )(w),
    "export": lambda f, x, w: jax.export.export(
        jax.jit(both_passes(f)),
        disabled_checks=[jax.export.DisabledSafetyCheck.custom_call("baracuda")],
    )(x[0], w).call(x[0], w),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transform(name):
    args = randn(5, 3, 4), randn(4)
    assert_close(TRANSFORMS[name](fused, *args), TRANSFORMS[name](plain, *args))


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["eager", "jit", "vmap", "each example", "scan"])
def test_transform_on_a_gpu(name):
    expected = TRANSFORMS[name](plain, randn(5, 3, 4), randn(4))
    with jax.default_device(jax.devices("gpu")[0]):
        found = TRANSFORMS[name](fused, randn(5, 3, 4), randn(4))
    assert_close(found, expected)


@pytest.mark.parametrize("name", ["jit", "vmap", "vmap of weights", "each example"])
def test_one_call_each_way(name):
    assert calls(partial(TRANSFORMS[name], fused), randn(5, 3, 4), randn(4)) == ["fused"] * 2


def test_closed_over_tracers_have_gradients():
    def loss(wrap, tanh, w, x):
        return wrap(lambda x: (w - tanh(x * w)).sum())(x)

    gradients = (
        jax.jit(jax.grad(partial(loss, *way), (0, 1)))(randn(4), randn(3, 4))
        for way in ((bj.fuse, bj.tanh), (lambda f: f, jnp.tanh))
    )
    assert_close(*gradients)


@pytest.mark.parametrize("x64", [False, True])
def test_numbers_and_dtypes(x64):
    def function(ops, x, t):
        y = ops.exp(x / t) * (t * 2)
        return y, y.argmax(axis=1), (x > 0).sum() * t, x.astype(jnp.bfloat16) * t

    ours, theirs, x = bj.fuse(partial(function, bj)), partial(function, jnp), randn(3, 4)
    with jax.enable_x64(x64):
        for run in ours, jax.jit(ours):
            y, index, count, narrow = run(x, 0.5)
            assert_close((y, index), theirs(x, 0.5)[:2])
            assert count == (x > 0).sum() / 2 and narrow.dtype == jnp.bfloat16
        found, expected = (jax.grad(lambda t, f=f: f(x, t)[0].sum())(0.5) for f in (ours, theirs))
        assert_close(found, expected)


def test_a_new_number_compiles_nothing(monkeypatch):
    function, x = bj.fuse(lambda x, t: bj.tanh(x / t) * t), randn(3, 4)
    function(x, 2.0)
    monkeypatch.setattr("baracuda_jax.custom_call.run", None)
    assert_close(function(x, 3.0), jnp.tanh(x / 3) * 3)


@pytest.mark.parametrize("make", [jax.random.key, jax.random.PRNGKey])
def test_keys(make):
    def function(x, key):
        first, second = jax.random.split(key)
        return bj.dropout(x * 2, 0.25, key=first) + bj.randint(0, 1, x.shape, key=second)

    x = jnp.ones((50, 60))
    y, (dx,) = jax.jit(lambda key: both_passes(lambda x: bj.fuse(function)(x, key))(x))(make(0))
    assert_close((y, dx), (function(x, make(0)), y * jnp.cos(y)))
    assert abs((y == 0).mean() - 0.25) < 0.03
    mapped = jax.vmap(bj.fuse(function), (None, 0))(x, jnp.stack([make(0), make(1)]))
    assert_close(mapped[0], y)


def test_nothing_is_changed_in_place():
    @bj.fuse
    def function(x, mean, var):
        same = x
        x += 1
        y, mean, var = bj.batch_norm(x, mean, var, training=True)
        return y * same, mean

    x = randn(5, 4)
    expected = jax.nn.standardize(x, 0) * x, 0.1 * (x + 1).mean(0)
    assert_close(jax.jit(function)(x, jnp.zeros(4), jnp.ones(4)), expected)


@jax.tree_util.register_pytree_node_class
class Box:
    def __init__(self, array):
        self.array = array

    def tree_flatten(self):
        return (self.array,), None

    @classmethod
    def tree_unflatten(cls, _, children):
        return cls(*children)


def test_detach():
    x = randn(3)
    assert_close(jax.grad(bj.fuse(lambda x: (x * x.detach()).sum()))(x), x)


def test_a_pytree_as_the_result():
    x = randn(3)
    assert_close(jax.jit(bj.fuse(lambda box: [Box(bj.exp(box.array))]))(Box(x)), [Box(jnp.exp(x))])


def test_explain_takes_shapes():
    shapes = jax.ShapeDtypeStruct((8, 6), "float32"), jax.ShapeDtypeStruct((6,), "float32")
    assert len(bj.fuse(lambda x, w: bj.tanh(x * w)).explain(*shapes).launches) == 1


def test_branching_names_the_line():
    with pytest.raises(ValueError, match=r"test_jax.py, line \d+"):
        jax.jit(bj.fuse(lambda x: x if x.sum() > 0 else -x))(randn(3))


LABELS, KEY = np.array([0, 5, -100, -100, 2, 1, -100, 3]), jax.random.key(0)


def cross_entropy(logits):
    picked = jax.nn.log_softmax(logits)[np.arange(8), LABELS.clip(0)]
    return -(picked * (LABELS >= 0)).sum() / (LABELS >= 0).sum()


def everywhere(function):
    return function, function


# Ours, JAX's, and the most programs that both passes may run.
CHAINS = {
    "rows": (fused, plain, 2),
    "merged axes": (*everywhere(lambda x, w: ((x * w).reshape(-1, 3).T * 2).reshape(3, 8, 2)), 2),
    "sum": (*everywhere(lambda x, w: (x * x * w).sum()), 2),
    "product": (*everywhere(lambda x, w: (x @ (w[:, None] * w)) * x), 3),
    "mean of the batch": (*everywhere(lambda x, w: (x - (x * w).mean(axis=0)) * x), 5),
    "loss": (
        lambda x, w: bj.cross_entropy(bj.tanh(x * w), jnp.asarray(LABELS, jnp.int32)),
        lambda x, w: cross_entropy(jnp.tanh(x * w)),
        2,
    ),
    "dropout": (
        lambda x, w: bj.dropout(x * w, 0.5, key=KEY) + x,
        lambda x, w: x * w * bj.dropout(jnp.ones((8, 6)), 0.5, key=KEY) + x,
        5,
    ),
}


def placed(kind, *specs):
    mesh = Mesh(np.array(jax.devices("cpu")[:4]).reshape(2, 2), ("a", "b"), axis_types=(kind,) * 2)
    arrays = randn(8, 6), randn(6)
    return mesh, [jax.device_put(x, NamedSharding(mesh, spec)) for x, spec in zip(arrays, specs)]


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=["auto", "explicit"])
@pytest.mark.parametrize("name", CHAINS)
def test_a_sharded_batch_is_not_gathered(name, kind):
    ours, theirs, most = CHAINS[name]
    expected = both_passes(theirs)(randn(8, 6), randn(6))
    mesh, args = placed(kind, P(("a", "b")), P())
    with jax.set_mesh(mesh):
        compiled = jax.jit(both_passes(bj.fuse(ours))).lower(*args).compile()
        assert_close(compiled(*args), expected)
    text = compiled.as_text()
    assert not re.search("all-gather|all-to-all|collective-permute", text)
    assert 2 <= text.count('custom_call_target="baracuda"') <= most


@pytest.mark.parametrize("specs", [(P("a", "b"), P()), (P(None, "a"), P("b")), (P("a"), P("a"))])
@pytest.mark.parametrize("name", CHAINS)
def test_any_sharding_is_right(name, specs):
    ours, theirs, _ = CHAINS[name]
    found = jax.jit(both_passes(bj.fuse(ours)))(*placed(AxisType.Auto, *specs)[1])
    assert_close(found, both_passes(theirs)(randn(8, 6), randn(6)))


def test_an_axis_that_meets_itself():
    def function(x, w):
        return (x * w) @ x.T

    found = jax.jit(both_passes(bj.fuse(function)))(*placed(AxisType.Auto, P("a"), P())[1])
    assert_close(found, both_passes(function)(randn(8, 6), randn(6)))


def test_shard_map():
    mesh, args = placed(AxisType.Auto, P("a"), P())
    mapped = jax.shard_map(fused, mesh=mesh, in_specs=(P("a"), P()), out_specs=P("a"))
    assert_close(jax.jit(both_passes(mapped))(*args), both_passes(plain)(randn(8, 6), randn(6)))
