"""baracuda_jax.nn against jax.nn."""

import inspect
import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import baracuda_core as bc
import baracuda_jax as bj

LEFT_OUT = {"initializers", "scaled_matmul", "scaled_dot_general", "get_scaled_dot_general_config"}


def randn(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype("float32")


def assert_close(found, expected, tolerance=1e-5):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected)):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        np.testing.assert_allclose(*(np.float64(x) for x in (a, b)), 10 * tolerance, tolerance)


def check(call, *arrays):
    """`call(nn, *arrays)`, and its gradients under cotangents that vary."""

    def both_passes(nn, *arrays):
        made, pullback = jax.vjp(lambda *arrays: call(nn, *arrays), *arrays)
        return made, pullback(jax.tree.map(lambda y: randn(*y.shape, seed=9), made))

    found, expected = (jax.jit(both_passes, static_argnums=0)(n, *arrays) for n in (bj.nn, jax.nn))
    assert_close(found, expected)


def test_signatures():
    def described(function):
        found = inspect.signature(function).parameters.values()
        return [(p.name, p.kind, p.default) for p in found if p.name not in later]

    later = {"out_sharding"} - {*inspect.signature(jax.nn.one_hot).parameters}  # from JAX 0.11 on
    assert {n for n in dir(jax.nn) if n[0] != "_"} - LEFT_OUT == {*bj.nn.__all__}
    for name in bj.nn.__all__:
        assert described(getattr(bj.nn, name)) == described(getattr(jax.nn, name)), name


ALONG_AXES = {"softmax", "log_softmax", "logsumexp", "logmeanexp", "standardize", "glu"}
UNARY = sorted({*bj.nn.__all__} - {"one_hot", "dot_product_attention"})


@pytest.mark.parametrize("name", UNARY)
def test_defaults(name):
    corners = [-30, -6, -3, -1, 0, 1, 3, 6, 30, 100]
    x = np.float32([corners, *randn(5, 10) * 2]).reshape(2, 3, 10)
    x = abs(x) + 1e-3 if name == "log1mexp" else x
    check(lambda nn, x: getattr(nn, name)(x), x)


@pytest.mark.parametrize("dtype", ["bfloat16", "int32"])
def test_dtypes(dtype):
    x = jax.ShapeDtypeStruct((3, 4), dtype)
    refused = ("sigmoid", "silu", "swish", "glu", "log1mexp") if dtype == "int32" else ()  # by JAX
    for name in {*UNARY} - {*refused}:
        found, expected = (jax.eval_shape(getattr(nn, name), x) for nn in (bj.nn, jax.nn))
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype), name


def test_numbers_eagerly():
    for name in {*UNARY} - ALONG_AXES:
        assert_close(*(getattr(nn, name)(0.75) for nn in (bj.nn, jax.nn)))


@pytest.mark.parametrize("name", ["elu", "celu", "leaky_relu", "squareplus"])
def test_parameters_as_arrays(name):
    check(lambda nn, x, p: getattr(nn, name)(x, p), randn(3, 4), abs(randn(4)) + 0.5)
    check(lambda nn, x: getattr(nn, name)(x, 0.3), randn(3, 4))


def test_exact_gelu_and_the_axis_of_glu():
    check(lambda nn, x: nn.glu(nn.gelu(x, approximate=False), axis=0), randn(4, 3) * 2)


WHERE = np.array([[1, 1, 0, 1], [0, 1, 1, 1], [1, 0, 1, 0]], bool)


@pytest.mark.parametrize(
    "axis, masked", [(1, True), ((2, 0), True), (None, False), (0, False), ((), False)], ids=str
)
@pytest.mark.parametrize("name", sorted(ALONG_AXES - {"glu"}))
def test_axes(name, axis, masked):
    where = WHERE if masked else None
    options = {"algorithm": "stable"} if name == "standardize" else {}
    check(lambda nn, x: getattr(nn, name)(x, axis, where=where, **options), randn(2, 3, 4) * 3)


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
def test_what_is_hidden_adds_no_nan(name):
    x, where = np.float32([[1, np.nan, 2], [np.inf, 0, 1]]), np.array([[1, 0, 1], [0, 0, 0]], bool)
    made, pullback = jax.vjp(lambda x: getattr(bj.nn, name)(x, -1, where=where), x)
    assert_close(made, getattr(jax.nn, name)(x, -1, where=where))
    (grad,) = pullback(randn(*made.shape))
    assert np.isfinite(grad).all() and not grad[~where].any()


@pytest.mark.parametrize("keepdims", [False, True])
def test_weighted_logsumexp(keepdims):
    a, b = randn(2, 3, 4) * 50, randn(3, 4, seed=1)
    check(lambda nn, a, b: nn.logsumexp(a, -1, b, keepdims, True, WHERE), a, b)
    b[0, 0], a[0, 0, 0] = 0, np.inf
    assert_close(*(nn.logsumexp(a, (0, 2), b, keepdims) for nn in (bj.nn, jax.nn)))


@pytest.mark.parametrize("algorithm", ["fast", "stable"])
def test_given_statistics(algorithm):
    x, mean = randn(3, 8) * 2, randn(3, 1) / 4
    check(lambda nn, x, mean: nn.standardize(x, mean=mean, algorithm=algorithm), x, mean)
    check(lambda nn, x, v: nn.standardize(x, variance=v, epsilon=0.5), x, abs(mean))


@pytest.mark.parametrize(
    "x, options",
    [
        ([[0, 4, -1], [5, 2, 99]], {}),
        ([[0, 4, -1], [5, 2, 99]], {"axis": 1, "dtype": jnp.bfloat16}),
        (np.uint32([3, 7]), {"axis": 0, "dtype": bool}),
        (2, {"dtype": int}),
    ],
)
def test_one_hot(x, options):
    assert_close(*(nn.one_hot(x, 5, **options) for nn in (bj.nn, jax.nn)))


def test_one_hot_with_a_sharding():
    mesh = jax.make_mesh(
        (2,), ("a",), (jax.sharding.AxisType.Explicit,), devices=jax.devices("cpu")
    )
    with jax.set_mesh(mesh):
        made = bj.nn.one_hot(jnp.arange(4), 4, out_sharding=P(None, "a"))
    assert made.addressable_shards[0].data.shape == (4, 2) and (np.eye(4) == np.array(made)).all()


def test_one_hot_along_a_named_axis():
    def mapped(nn):
        one = partial(nn.one_hot, jnp.array([2, 0]), 3, axis="classes")
        return jax.vmap(one, axis_name="classes", axis_size=3)()

    assert_close(mapped(bj.nn), mapped(jax.nn))


def test_within_a_fused_function():
    def function(nn, x):
        return nn.softmax(nn.gelu(nn.standardize(x)), where=WHERE) * nn.leaky_relu(x)

    fused = bj.fuse(lambda x: function(bj.nn, x))
    assert_close(fused(randn(3, 4)), function(jax.nn, randn(3, 4)))
    assert len(fused.explain(randn(3, 4)).launches) == 1


def attention_inputs(queries=6, keys=6):
    return randn(2, queries, 4, 8), randn(2, keys, 2, 8, seed=1), randn(2, keys, 2, 8, seed=2)


def visible(*shape):
    return (randn(*shape) > 0) | (np.arange(shape[-1]) == 0)


LENGTHS = {"query_seq_lengths": [4, 6], "key_value_seq_lengths": np.int32([5, 2])}
# The queries, the keys, the shape of the bias, and the options.
ATTENTION = {
    "plain": (6, 9, None, {}),
    "causal": (6, 6, None, {"is_causal": True, "scale": 0.7}),
    "causal, more keys": (6, 9, None, {"is_causal": True}),
    "causal, fewer keys": (6, 4, None, {"is_causal": True}),
    "window": (6, 6, None, {"local_window_size": 1}),
    "causal window": (6, 6, None, {"local_window_size": (2, 3), "is_causal": True}),
    "window, more keys": (6, 9, None, {"local_window_size": (1, 2)}),
    "window ahead": (6, 9, None, {"local_window_size": (-1, 3)}),
    "bias": (6, 9, (4, 6, 9), {}),
    "mask": (6, 9, None, {"mask": visible(2, 1, 6, 9)}),
    "lengths": (6, 9, None, LENGTHS),
    "causal lengths": (6, 6, None, {"is_causal": True, **LENGTHS}),
    "all": (6, 9, (2, 1, 1, 9), {"mask": visible(6, 9), "is_causal": True, **LENGTHS}),
}


@pytest.mark.parametrize("name", ATTENTION)
def test_attention(name):
    queries, keys, bias, options = ATTENTION[name]
    arrays = *attention_inputs(queries, keys), *([randn(*bias)] if bias else [])
    residual = "query_seq_lengths" not in options
    check(
        lambda nn, *xs: nn.dot_product_attention(*xs, return_residual=residual, **options), *arrays
    )


def test_attention_without_a_batch_and_with_a_traced_scale():
    arrays = *(x[0] for x in attention_inputs()), np.float32(0.4)
    check(lambda nn, q, k, v, scale: nn.dot_product_attention(q, k, v, scale=scale), *arrays)


def test_attention_in_bfloat16():
    arrays = [jnp.asarray(x, jnp.bfloat16) for x in attention_inputs()]
    options = {"is_causal": True, "return_residual": True}
    found = bj.nn.dot_product_attention(*arrays, **options)
    expected = jax.nn.dot_product_attention(*map(jnp.float32, arrays), **options)
    assert_close(found, jax.tree.map(jnp.bfloat16, expected), 2**-8)


@pytest.mark.parametrize("backend", ["simulator"])
def test_attention_by_the_kernels(device):
    arrays = [jnp.asarray(randn(1, 70, n, 64, seed=n), "bfloat16") for n in (2, 1, 1)]

    def both_passes(nn, *arrays):
        y, pullback = jax.vjp(partial(nn.dot_product_attention, is_causal=True), *arrays)
        return [x.astype("float32") for x in (y, *pullback(arrays[0]))]

    with jax.default_device(jax.devices("cpu")[0]):
        found = jax.jit(partial(both_passes, bj.nn))(*jax.device_get(arrays))
    for a, b in zip(found, both_passes(jax.nn, *map(jnp.float32, arrays))):
        np.testing.assert_allclose(a, b, 0, 2**-6 * abs(b).max())


def test_a_query_that_sees_no_key_gives_zeros():
    hidden = np.zeros((6, 6), bool)
    output, lse = bj.nn.dot_product_attention(
        *attention_inputs(), mask=hidden, return_residual=True
    )
    assert not output.any() and (lse == -np.inf).all()


@pytest.mark.parametrize("keys", [2048, 3072])
def test_rules_hold_no_dense_mask(keys):
    def both_passes(q, k, lengths):
        def attend(q, k):
            options = dict.fromkeys(LENGTHS, lengths)
            return bj.nn.dot_product_attention(q, k, k, is_causal=True, **options)

        return jax.vjp(attend, q, k)[1](q)

    shapes = [jax.ShapeDtypeStruct((2, n, 1, 8), "float32") for n in (2048, keys)]
    lowered = jax.jit(both_passes).lower(*shapes, np.int32([5, 9]))
    assert lowered.compile().memory_analysis().temp_size_in_bytes < 2048 * keys


def test_attention_moves_no_array():
    def attend(q, k, v):
        return bj.nn.dot_product_attention(q, k, v, is_causal=True)

    arrays = [jax.ShapeDtypeStruct((2, 1024, 4, 64), "bfloat16")] * 3
    report = bj.fuse(attend).explain(*arrays, arch="sm_90a")
    assert not [name for name in report.launches + report.backward_launches if "map" in name]
    text = jax.jit(lambda *xs: jax.vjp(attend, *xs)[1](xs[0])).lower(*arrays).as_text()
    assert re.findall(r"stablehlo\.(\w+)", text) == ["custom_call"] * 2


def test_attention_on_a_sharded_batch_and_under_vmap():
    def attend(nn, *arrays):
        return nn.dot_product_attention(*arrays, is_causal=True)

    mesh = jax.sharding.Mesh(np.reshape(jax.devices("cpu")[:4], (2, 2)), ("data", "heads"))
    arrays = jax.device_put([*randn(3, 2, 6, 4, 8)], NamedSharding(mesh, P("data", None, "heads")))
    check(attend, *arrays)
    gradient = jax.jit(jax.grad(lambda *arrays: attend(bj.nn, *arrays).sum()))
    assert "all-gather" not in gradient.lower(*arrays).compile().as_text()
    check(lambda nn, *xs: jax.vmap(lambda *xs: attend(nn, *xs))(*xs), *attention_inputs())


@pytest.mark.parametrize(
    "options, message",
    [
        ({"mask": np.ones((6, 6), "float32")}, "'mask' has dtype float32"),
        ({"mask": np.ones((6, 5), bool)}, "'mask' has shape"),
        ({"bias": np.ones((3, 6, 6), "float32"), "is_causal": True}, "'bias' has shape"),
        ({"query_seq_lengths": np.int32([1])}, "'query_seq_lengths' has shape"),
        ({"key_value_seq_lengths": np.float32([1, 2])}, "'key_value_seq_lengths' is float32"),
        ({"local_window_size": (1, 2, 3)}, "'local_window_size' is"),
        ({"implementation": "triton"}, "'implementation' is 'triton'"),
    ],
)
def test_bad_attention(options, message):
    with pytest.raises(bc.BaracudaError, match=message):
        bj.nn.dot_product_attention(*attention_inputs(), **options)
