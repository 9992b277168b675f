"""jax.linear_transpose of linear ops, and custom_jvp rules that are written with them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import baracuda_core as bc
import baracuda_jax as bj


def randn(*shape):
    return jnp.asarray(np.random.default_rng(shape).normal(size=shape), jnp.float32)


W, INDEX = np.asarray(randn(4, 4)), np.int32([3, 0, 3])
LINEAR = {
    "mul": (lambda x: bj.mul(x, W), lambda x: x * W),
    "div": (lambda x: bj.div(x, 3), lambda x: x / 3),
    "add": (lambda x: bj.sub(x, x[0], alpha=2), lambda x: x - 2 * x[0]),
    "where": (lambda x: bj.where(W > 0, x, 0), lambda x: jnp.where(W > 0, x, 0)),
    "matmul": (lambda x: bj.matmul(W, x), lambda x: W @ x),
    "linear": (lambda x: bj.linear(x, W), lambda x: x @ W.T),
    "einsum": (lambda x: bj.einsum("ab,cb->ac", x, W), lambda x: x @ W.T),
    "sum": (lambda x: bj.sum(x, 0), lambda x: x.sum(0)),
    "mean": (bj.mean, jnp.mean),
    "cumsum": (lambda x: bj.cumsum(x, 1), lambda x: x.cumsum(1)),
    "index_select": (lambda x: bj.index_select(x, 0, INDEX), lambda x: x[INDEX]),
    "cat": (lambda x: bj.cat([x, x]), lambda x: jnp.concatenate([x, x])),
    "split": (lambda x: bj.split(x, 2)[1], lambda x: x[2:]),
    "pad": (lambda x: bj.pad(x, (1, 1, 1, 1)), lambda x: jnp.pad(x, 1)),
    "fft": (bj.fft.rfft, jnp.fft.rfft),
    "conv1d": (
        lambda x: bj.conv1d(x[None], W.reshape(2, 4, 2)),
        lambda x: jax.lax.conv(x[None], W.reshape(2, 4, 2), (1,), "VALID"),
    ),
    "avg_pool1d": (lambda x: bj.avg_pool1d(x, 2), lambda x: x.reshape(4, 2, 2).mean(-1)),
    "solve": (
        lambda x: bj.linalg.solve_triangular(np.triu(W) + 4 * np.eye(4, dtype="f"), x, upper=True),
        lambda x: np.linalg.inv(np.triu(W) + 4 * np.eye(4, dtype="f")) @ x,
    ),
    "fused": (bj.fuse(lambda x: (x @ W).T * W - x.sum(0)), lambda x: (x @ W).T * W - x.sum(0)),
}


@pytest.mark.parametrize("name", LINEAR)
def test_linear_transpose(name):
    x = randn(4, 4) + 1
    with jax.default_matmul_precision("highest"):
        cotangent = LINEAR[name][1](x)
        found, expected = (jax.jit(jax.linear_transpose(f, x))(cotangent) for f in LINEAR[name])
    np.testing.assert_allclose(found, expected, 1e-4, 1e-5)


@pytest.mark.parametrize(
    "function, message",
    [
        (bj.exp, "exp: it is not known to be linear in 'input'"),
        (bj.relu, "relu: it is not known to be linear"),
        (lambda x: bj.softmax(x, 0), "softmax: it is not known to be linear"),
        (lambda x: bj.matmul(x, x), "matmul: it is not known to be linear in 'input' and 'other'"),
        (bj.fuse(lambda x: x * x + x), "fused: it is not known to be linear"),
    ],
)
def test_what_is_not_linear_is_refused(function, message):
    with pytest.raises(bc.UnsupportedError, match=message):
        jax.linear_transpose(function, W)(W)


def test_a_custom_jvp():
    @jax.custom_jvp
    def softmax(x):
        return bj.softmax(x, -1)

    @softmax.defjvp
    def _(primals, tangents):
        y = softmax(*primals)
        weighted = bj.mul(y, *tangents)
        return y, bj.sub(weighted, bj.mul(y, bj.sum(weighted, -1, True)))

    def derivatives(f):
        def loss(x):
            return (f(x) * W[0]).sum()

        return jax.vmap(jax.grad(loss))(W), jax.jit(jax.hessian(loss))(W[1])

    for pair in zip(derivatives(softmax), derivatives(jax.nn.softmax)):
        np.testing.assert_allclose(*pair, 1e-4, 1e-6)
