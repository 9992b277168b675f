"""What each framework expects beyond values and gradients."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import baracuda_jax as bj
import baracuda_torch as bt

DEVICES = pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


@DEVICES
def test_results_are_ordinary_tensors(device):
    y = bt.add(torch.ones(4, device=device), 1)
    assert y.resize_(100)[:4].tolist() == [2] * 4
    with torch.inference_mode():
        assert bt.add(y, 1).is_inference()


def test_pytorch_views_share_memory_and_history():
    x = torch.zeros(2, 3, requires_grad=True)
    assert bt.transpose(x, 0, 1)._base is x
    assert bt.contiguous(x) is x


@DEVICES
def test_dropout_follows_the_frameworks_seed(device):
    x, draws = torch.ones(200, device=device), []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        draws.append(bt.dropout(x).tolist())
    assert draws[0] == draws[1] != draws[2]
    drop = jax.jit(lambda key: bj.dropout(jnp.ones(200), key=key))
    a, b, c = (drop(jax.random.key(seed)).tolist() for seed in (1, 1, 2))
    assert a == b != c


def test_inplace_dropout_has_the_masks_gradient():
    x = torch.ones(100, requires_grad=True)
    h = x * 1
    assert bt.dropout(h, inplace=True) is h
    assert torch.equal(torch.autograd.grad(h.sum(), x)[0], h)


def test_foreign_arrays_are_refused():
    with pytest.raises(TypeError, match=r"add: 'other'.*not a torch\.Tensor"):
        bt.add(torch.ones(2), np.ones(2))
    with pytest.raises(TypeError, match="add: 'other' is not a JAX array"):
        bj.add(jnp.ones(2), torch.ones(2))


def test_jax_without_x64_narrows_indices():
    values, indices = jax.jit(lambda x: bj.max(x, 1))(jnp.array([[1.0, 5, 2]]))
    assert (values.tolist(), indices.tolist(), indices.dtype) == ([5], [1], jnp.int32)


def test_jax_size_from_data():
    x = jnp.array([0, 3, 0, 4])
    assert bj.nonzero(x).tolist() == [[1], [3]]
    assert jax.jit(lambda x: bj.nonzero(x, size=3, fill_value=-1))(x).tolist() == [[1], [3], [-1]]
    with pytest.raises(ValueError, match=r"nonzero: .*size="):
        jax.jit(bj.nonzero)(x)


def test_jax_returns_what_an_op_mutates():
    x, mean, var = jnp.array([[1.0], [3.0]]), jnp.zeros(1), jnp.ones(1)
    _, new_mean, new_var = bj.batch_norm(x, mean, var, training=True, momentum=0.5)
    assert (new_mean.item(), new_var.item(), mean.item()) == (1, 1.5, 0)


def test_jax_traces_runtime_parameters_and_keeps_weak_types():
    x = jnp.ones(2, jnp.bfloat16)
    y = jax.jit(lambda x, k: bj.add(x, k, alpha=k))(x, 3.0)
    assert (y.dtype, y.tolist()) == (jnp.bfloat16, [10, 10])


def test_a_custom_call_names_its_op():
    text = jax.jit(lambda x: bj.softmax(x, 0)).lower(jnp.ones(2)).as_text()
    assert "custom_call @baracuda" in text
    assert "'softmax'" in text
