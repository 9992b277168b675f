"""Whole models under JAX's transforms, against the same models in JAX's own ops."""

import logging
import re
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import baracuda_core as bc
import baracuda_jax as bj

pytestmark = pytest.mark.usefixtures("exact_products")


@pytest.fixture
def exact_products():
    with jax.default_matmul_precision("highest"):
        yield


def _cross_entropy(logits, labels):
    losses = -(jax.nn.log_softmax(logits) * jax.nn.one_hot(labels, logits.shape[-1])).sum(-1)
    return losses.sum() / (labels != -100).sum()


PLAIN = SimpleNamespace(
    embedding=lambda ids, table: jax.nn.one_hot(ids, len(table)) @ table,
    rms_norm=lambda x, _, w, eps: x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + eps) * w,
    linear=lambda x, w, b=0: x @ w.T + b,
    silu=jax.nn.silu,
    scaled_dot_product_attention=lambda q, k, v: jax.nn.softmax(q @ k.mT / q.shape[-1] ** 0.5) @ v,
    cross_entropy=_cross_entropy,
    linear_cross_entropy=lambda x, w, labels: _cross_entropy(x @ w.T, labels),
)


def loss_in(ops, fused=False):
    def loss(weights, ids, labels):
        table, scale, matrix, bias = weights
        h = ops.rms_norm(ops.embedding(ids, table), (8,), scale, 1e-6)
        h = ops.silu(ops.linear(ops.scaled_dot_product_attention(h, h, h), matrix, bias))
        if fused:
            return ops.linear_cross_entropy(h.reshape(-1, 8), table, labels.reshape(-1))
        return ops.cross_entropy(ops.linear(h, table).reshape(-1, 10), labels.reshape(-1))

    return loss


def problem(rows=8):
    random = np.random.default_rng(0)
    weights = [random.normal(size=s).astype("float32") / 2 for s in ((10, 8), (8,), (8, 8), (8,))]
    return weights, *random.integers(10, size=(2, rows, 5), dtype="int32")


def assert_close(found, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 1e-5), found, expected)


@pytest.mark.parametrize("check_vma", [True, False])
def test_shard_map_sums_a_replicated_weights_gradient(check_vma):
    mesh, P = jax.sharding.Mesh(jax.devices("cpu")[:2], ("batch",)), jax.sharding.PartitionSpec
    assert mesh.size > 1
    x, w = np.random.default_rng(0).normal(size=(2, 8, 16)).astype(np.float32)

    def gradient(layer):
        mapped = jax.shard_map(
            layer, mesh=mesh, in_specs=(P("batch"), P()), out_specs=P("batch"), check_vma=check_vma
        )
        return jax.jit(jax.grad(lambda w: jnp.sin(mapped(x, w)).sum()))(w[0])

    expected = gradient(lambda x, w: x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6) * w)
    np.testing.assert_allclose(
        gradient(lambda x, w: bj.rms_norm(x, (16,), w, 1e-6)), expected, atol=1e-5
    )


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=str)
@pytest.mark.parametrize("fused", [False, True])
def test_a_data_parallel_step_gathers_nothing(kind, fused):
    weights, ids, labels = problem()
    labels[:3] = -100  # the devices' means count different samples, and one counts none
    expected = jax.value_and_grad(loss_in(PLAIN))(weights, ids, labels)
    mesh = jax.make_mesh((4,), ("data",), (kind,), devices=jax.devices("cpu"))
    weights = jax.device_put(weights, NamedSharding(mesh, P()))
    batch = jax.device_put((ids, labels), NamedSharding(mesh, P("data")))
    with jax.set_mesh(mesh):
        step = jax.jit(jax.value_and_grad(loss_in(bj, fused)))
        assert_close(step(weights, *batch), expected)
        text = step.lower(weights, *batch).compile().as_text()
    assert "all-reduce" in text and "all-gather" not in text


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=str)
def test_an_eager_call_keeps_batch_axes_sharded_and_gathers_others(kind):
    mesh = jax.make_mesh((2, 2), ("a", "b"), (kind, kind), devices=jax.devices("cpu"))
    x = np.random.default_rng(0).normal(size=(4, 6, 8)).astype("float32")
    for spec, kept in ((P("a", "b"), (2, 3, 8)), (P("a", None, "b"), (2, 6, 8))):
        y = bj.softmax(jax.device_put(x, NamedSharding(mesh, spec)), -1)
        assert_close(y, jax.nn.softmax(x))
        assert y.addressable_shards[0].data.shape == kept


def test_vmap_over_a_sharded_axis():
    mesh = jax.make_mesh((4,), ("data",), devices=jax.devices("cpu"))
    x = np.random.default_rng(0).normal(size=(4, 6, 8)).astype("float32")
    with jax.set_mesh(mesh):
        mapped = jax.jit(jax.vmap(lambda x: bj.linear(bj.softmax(x, 0), jnp.eye(8))))
        placed = jax.device_put(x, P("data"))
        found, text = mapped(placed), mapped.lower(placed).compile().as_text()
    assert_close(found, jax.nn.softmax(x, 1))
    assert "all-gather" not in text


def test_vmap_is_one_launch():
    mapped = jax.vmap(jax.vmap(lambda x: bj.softmax(x, 0), 2), 1)
    x = np.random.default_rng(0).normal(size=(2, 3, 4, 5)).astype("float32")
    text = jax.jit(mapped).lower(x).as_text()
    assert text.count("custom_call @baracuda") == 1 and "while" not in text
    assert_close(mapped(x), jax.nn.softmax(x, 0).transpose(1, 3, 0, 2))


def test_gradients_for_each_example():
    ours, theirs = (jax.jit(jax.vmap(jax.grad(loss_in(o)), (None, 0, 0))) for o in (bj, PLAIN))
    assert_close(ours(*problem()), theirs(*problem()))


def test_vmap_over_keys_draws_as_each_key_does():
    keys, drop = (
        jax.random.split(jax.random.key(0), 3),
        lambda key: bj.dropout(jnp.ones(50), key=key),
    )
    found = jax.vmap(drop)(keys)
    assert found.tolist() == [drop(key).tolist() for key in keys] and (found[0] != found[1]).any()


@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
@pytest.mark.parametrize("inner", [jax.jacfwd, jax.jacrev])
def test_hessians(outer, inner):
    (table, scale, *rest), *batch = problem(2)

    def hessian(ops):
        return jax.jit(outer(inner(lambda w: loss_in(ops)([table, w, *rest], *batch))))(scale)

    assert_close(hessian(bj), hessian(PLAIN))


def test_a_missing_derivative_is_an_error_and_not_zero():
    def total(x):
        return (bj.grid_sample(x, jnp.zeros((1, 2, 2, 2))) ** 2).sum()

    x = jnp.ones((1, 1, 4, 4))
    for transform in (jax.jacfwd, lambda f: jax.grad(lambda x: jax.grad(f)(x).sum())):
        with pytest.raises(bc.UnsupportedError, match="grid_sample: it has no second derivative"):
            transform(total)(x)


def test_scanned_and_checkpointed_layers():
    x, matrices = (
        np.random.default_rng(0).normal(size=s).astype("float32") for s in ((4, 8), (3, 8, 8))
    )

    def gradient(ops):
        @jax.checkpoint
        def layer(h, w):
            return ops.silu(ops.linear(ops.rms_norm(h, (8,), w[0], 1e-6), w)), None

        return jax.grad(lambda ws: jax.lax.scan(layer, x, ws)[0].mean())(matrices)

    assert_close(gradient(bj), gradient(PLAIN))


def test_a_donated_argument_is_updated_in_place():
    step = jax.jit(lambda w, g: bj.sgd_step([w], [g], lr=0.5)[0], donate_argnums=0)
    w, g = jnp.ones(1024) * 2, jnp.ones(1024)
    assert "copy(" not in step.lower(w, g).compile().as_text()
    address = w.unsafe_buffer_pointer()
    new = step(w, g)
    assert w.is_deleted() and new.unsafe_buffer_pointer() == address and (new == 1.5).all()


def test_eager_calls_compile_once(caplog):
    x = jnp.arange(24.0).reshape(2, 3, 4)

    def calls(number):
        def norm(x):
            return bj.rms_norm(bj.add(x, x, alpha=number), (4,), None, number)

        jax.vmap(norm)(x)
        jax.vmap(lambda alpha: bj.add(x, number, alpha=alpha))(x[0, 0])  # a loop
        jax.jvp(norm, [x], [x])
        jax.grad(lambda x: bj.mean(norm(x)))(x)
        return norm(x)

    calls(0.5)
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        found = calls(0.25)
        assert "Compiling" not in caplog.text
        bj.neg(x[:1, :1])
        assert "Compiling" in caplog.text
    assert_close(found, PLAIN.rms_norm(x * 1.25, None, 1, 0.25))


def test_without_jit():
    with jax.disable_jit():
        assert bj.mul(jnp.ones(2), 3).tolist() == [3, 3]


def test_a_mutated_operand_that_xla_does_not_alias(monkeypatch):
    """As on a GPU, where it gives a call within a loop slices of the loop's input and output."""
    aliased = jax.ffi.ffi_call
    monkeypatch.setattr(jax.ffi, "ffi_call", lambda target, results, **_: aliased(target, results))
    weights, grads = jnp.arange(39.0).reshape(3, 13), jnp.ones((3, 13))
    (stepped,) = jax.tree.leaves(jax.jit(lambda w: bj.sgd_step([w], [grads], lr=0.5))(weights))
    np.testing.assert_array_equal(weights, np.arange(39.0).reshape(3, 13))
    np.testing.assert_array_equal(stepped, weights - 0.5)


@pytest.mark.parametrize("sharded", [False, True])
def test_the_gradients_of_products_transpose_nothing_in_memory(sharded):
    def gradient(mlp):
        return jax.jit(jax.grad(lambda *xs: jnp.sin(mlp(*xs)).sum(), (0, 1, 2)))

    ours = gradient(lambda x, a, b: bj.matmul(bj.linear(x, a), b))
    random = np.random.default_rng(0)
    arrays = [random.normal(size=s).astype("float32") for s in ((4, 3, 5), (7, 5), (7, 6))]
    expected = gradient(lambda x, a, b: x @ a.T @ b)(*arrays)
    if sharded:
        mesh = jax.sharding.Mesh(jax.devices("cpu")[:2], ("data",))
        arrays[0] = jax.device_put(arrays[0], NamedSharding(mesh, P("data")))
    assert_close(ours(*arrays), expected)
    assert not re.search(r" (copy|transpose)\(", ours.lower(*arrays).compile().as_text())
