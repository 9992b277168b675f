"""jax.export: symbolic shapes, an absent GPU, and several devices."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import baracuda_jax as bj

CHECKS = [export.DisabledSafetyCheck.custom_call(n) for n in ("baracuda", "baracuda_uncaptured")]
W = np.random.default_rng(0).normal(size=(4, 4)).astype("float32")


def randn(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


def exported(function, *specs, **options):
    return export.export(jax.jit(function), disabled_checks=CHECKS, **options)(*specs)


def symbolic(text):
    return jax.ShapeDtypeStruct(export.symbolic_shape(text), "float32")


def block(nn, x):
    heads = nn.gelu(nn.standardize(x) @ W).reshape(*x.shape[:2], 2, 2)
    return nn.softmax(nn.dot_product_attention(heads, heads, heads, is_causal=True), 1)


def gradient(function):
    return jax.grad(lambda x: jnp.sin(function(x)).sum())


FUNCTIONS = {
    "ops": (lambda x: bj.softmax(bj.linear(x, W), 1), lambda x: jax.nn.softmax(x @ W.T, 1)),
    "a size as a number": (lambda x: bj.div(x, x.shape[1]), lambda x: x / x.shape[1]),
    "a negative size": (
        lambda x: bj.roll(x, 1 - x.shape[1], 1),
        lambda x: jnp.roll(x, 1 - x.shape[1], 1),
    ),
    "from nothing": (lambda x: bj.arange(x.shape[1]), lambda x: jnp.arange(x.shape[1])),
    "mutated": (lambda x: bj.sgd_step([x], [x], lr=0.25)[0], lambda x: x * 0.75),
    "vmap": (jax.vmap(lambda x: bj.cumsum(x, 0)), lambda x: x.cumsum(1)),
    "gradient": (gradient(lambda x: bj.mean(x, 1)), gradient(lambda x: x.mean(1))),
    "fused": (gradient(lambda x: block(bj.nn, x)), gradient(lambda x: block(jax.nn, x))),
}


@pytest.mark.parametrize("backend", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_symbolic_shapes(name, backend):
    ours, theirs = FUNCTIONS[name]
    program = exported(ours, symbolic("b, t, 4"), platforms=["cpu", "cuda"])
    with jax.default_device(jax.devices(backend)[0]):
        for x in randn(1, 1, 4), randn(3, 5, 4):
            np.testing.assert_allclose(program.call(x), jax.jit(theirs)(x), 1e-4, 1e-5)


def test_a_rank_that_the_sizes_change_is_an_error():
    program = exported(bj.fuse(lambda x: bj.exp(x).squeeze()), symbolic("b, 4"))
    np.testing.assert_allclose(program.call(W), np.exp(W), 1e-6)
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"exported with \[\[1, 4\]\]"):
        program.call(W[:1]).block_until_ready()


def test_for_cuda_on_any_machine():
    program = exported(FUNCTIONS["ops"][0], randn(2, 3, 4), platforms=["cuda"])
    assert program.mlir_module().count("custom_call @baracuda") == 2
    both = exported(FUNCTIONS["ops"][0], randn(2, 3, 4), platforms=["cpu", "cuda"])
    np.testing.assert_allclose(both.call(randn(2, 3, 4)), FUNCTIONS["ops"][1](randn(2, 3, 4)), 1e-4)


def test_sharded():
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:2], ("data",))
    x, (ours, theirs) = randn(2, 3, 4), FUNCTIONS["ops"]
    placed = jax.device_put(x, NamedSharding(mesh, P("data")))
    np.testing.assert_allclose(exported(ours, placed).call(placed), theirs(x), 1e-4)
