"""What a backward pass does about an argument with no gradient, or one that was overwritten."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import baracuda_core as bc
import baracuda_jax as bj
import baracuda_torch as bt

REAL = pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
REFUSED = {"expected_exception": bc.UnsupportedError, "match": "geqrf: .* no gradient for 'input'"}


def reflectors(ops, x):
    return ops.geqrf(x)[0]


@REAL
@pytest.mark.parametrize("compiler", [None, "aot_eager"])
def test_torch_raises_only_in_a_backward_pass_that_needs_it(compiler, device):
    def run(x, w):
        return reflectors(bt, x) * w, x * w

    x, w = (torch.randn(3, 3, device=device, requires_grad=True) for _ in "xw")
    run = torch.compile(run, fullgraph=True, backend=compiler) if compiler else run
    torch.testing.assert_close(run(x, w)[0], torch.geqrf(x.detach())[0] * w)
    torch.testing.assert_close(torch.autograd.grad(run(x, w)[1].sum(), x)[0], w)
    with pytest.raises(**REFUSED):
        run(x, w)[0].sum().backward()
    if not compiler:
        (dw,) = torch.autograd.grad(run(x, w)[0].sum(), w)
        torch.testing.assert_close(dw, torch.geqrf(x.detach())[0])
        reflectors(bt, x).add_(1)


@pytest.mark.parametrize(
    "transform",
    [
        lambda f, x: torch.func.grad(lambda x: f(x).sum())(x),
        lambda f, x: torch.func.jvp(f, (x,), (x,)),
        lambda f, x: torch.func.jacrev(f)(x),
        lambda f, x: torch.vmap(f)(x[None].requires_grad_()).sum().backward(),
        lambda f, x: torch.vmap(torch.func.grad(lambda x: f(x).sum()))(x[None]),
    ],
)
def test_torch_transforms_raise(transform):
    with pytest.raises(**REFUSED):
        transform(lambda x: reflectors(bt, x), torch.randn(3, 3))


def test_forward_mode_by_another_argument():
    x, w = torch.randn(3, 3), torch.randn(3, 3)
    _, tangent = torch.func.jvp(lambda w: reflectors(bt, x) * w, (w,), (torch.ones(3, 3),))
    torch.testing.assert_close(tangent, torch.geqrf(x)[0])


@pytest.mark.parametrize("compiler", [None, "aot_eager"])
@pytest.mark.parametrize("split", [torch.unbind, lambda both: [x.clone() for x in both]])
def test_a_written_cache_depends_on_what_was_written(split, compiler):
    def append(k, both):
        keys, values = split(both.clone())
        bt.kv_cache_append(k, k, keys, values, torch.tensor([1]))
        return keys * 2

    append = torch.compile(append, fullgraph=True, backend=compiler) if compiler else append
    keys = append(torch.ones(1, 1, 1, 8, requires_grad=True), torch.zeros(2, 1, 1, 4, 8))
    assert keys.sum() == 16
    with pytest.raises(bc.UnsupportedError, match=r"kv_cache_append: .* no gradient for"):
        keys.sum().backward()


class Rotated(torch.nn.Module):
    def forward(self, qkv, cos, sin):
        pages = [torch.zeros(1, 4, 1, 8) for _ in "kv"]
        at = torch.tensor([2, 0])
        return bt.rope_and_cache(*qkv.unbind(), cos, sin, at, *pages, at), pages[0] * 1


@pytest.mark.parametrize("tracer", [None, "compile", "export"])
def test_a_fused_write_has_the_gradients_of_its_steps(tracer):
    given = [torch.randn(shape).requires_grad_() for shape in ((3, 2, 1, 8), (3, 4), (3, 4))]
    run = Rotated()
    if tracer == "compile":
        run = torch.compile(run, fullgraph=True, backend="aot_eager")
    elif tracer:
        run = torch.export.export(run, (*(x.detach() for x in given),)).module()
    (a, b), (cos, sin) = given[0][0].chunk(2, -1), (x[[2, 0], None] for x in given[1:])
    plain = torch.cat([a * cos - b * sin, b * cos + a * sin], -1)
    grads = (torch.autograd.grad(y.sin().sum(), given) for y in (run(*given)[0], plain))
    torch.testing.assert_close(*grads)
    with pytest.raises(bc.UnsupportedError, match=r"rope_and_cache: .* no gradient for"):
        run(*given)[1].sum().backward()


def test_jax_refuses_a_gradient_through_a_fused_write():
    def run(qkv):
        pages, table, at = jnp.zeros((1, 4, 1, 8)), jnp.ones((3, 4)), jnp.array([2, 0])
        return bj.rope_and_cache(*qkv, table, 0 * table, at, pages, pages, at)

    qkv = jnp.ones((3, 2, 1, 8))
    assert jax.grad(lambda x: run(x)[0].sum())(qkv).sum((1, 2, 3)).tolist() == [16, 0, 0]
    with pytest.raises(bc.UnsupportedError, match=r"rope_and_cache: .* no gradient for 'k'"):
        jax.grad(lambda x: run(x)[1].sum())(qkv)


def test_a_step_outside_no_grad_records_nothing():
    p, momentum = torch.ones(3, requires_grad=True), torch.zeros(3)
    bt.sgd_step([p], [torch.ones(3)], momentum_buffers=[momentum], lr=0.5, momentum=0.5)
    assert p.is_leaf and p.tolist() == [0.5] * 3 and not momentum.requires_grad


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit, jax.checkpoint])
def test_jax_raises_only_where_it_is_needed(wrap):
    x = jnp.eye(3) + 1
    run = wrap(lambda x, w: ((reflectors(bj, x) * w).sum(), (x * w).sum()))
    np.testing.assert_allclose(jax.grad(lambda x: run(x, 2.0)[1])(x), 2)
    expected = torch.geqrf(torch.eye(3) + 1)[0].sum()
    np.testing.assert_allclose(jax.grad(lambda w: run(x, w)[0])(2.0), expected, 1e-5)
    jax.vjp(run, x, 2.0)
    first = jax.grad(lambda x: run(x, 2.0)[0])
    for derivative in (
        first,
        jax.jacfwd(lambda x: run(x, 2.0)[0]),
        lambda x: jax.vmap(first)(x[None]),
    ):
        with pytest.raises(**REFUSED):
            derivative(x)


def test_jax_differentiates_by_a_python_number():
    x = jnp.array([-1.0, -2, 4], jnp.bfloat16)
    assert jax.grad(lambda s: bj.mul(x, s).sum().astype(float))(2.5) == 1
    assert jax.grad(lambda s: bj.leaky_relu(x, s).sum().astype(float))(0.5) == -3
    assert jax.grad(jax.grad(lambda s: bj.pow(s, 3)))(2.0) == 12
    y, tangent = jax.jvp(lambda s: bj.add(x, x, alpha=s), (2.0,), (1.0,))
    assert y.dtype == x.dtype and tangent.tolist() == x.tolist()


@REAL
def test_a_pullback_outlives_a_change_of_its_tensors(device):
    x = torch.full((2,), 2.0, device=device)
    _, by_input = bc.vjp("square", x[:, None].expand(2, 3))
    y, by_output = bc.vjp("exp", x)
    x.mul_(50), bc.ops.mul(y, 0, out=y)
    assert by_input(torch.ones(2, 3, device=device))[0].numpy().tolist() == [[4] * 3] * 2
    np.testing.assert_allclose(by_output(torch.ones_like(x))[0].numpy(), np.exp(2), 1e-6)


def test_vjp_gives_what_it_is_asked_for():
    a, b = np.array([2.0]), np.array([3.0])
    assert [g.item() for g in bc.vjp("mul", a, b, wrt="other")[1](np.ones(1))] == [2]
    with pytest.raises(ValueError, match="'wrt' names 'others', which is no tensor"):
        bc.vjp("mul", a, b, wrt=["others"])


@pytest.mark.parametrize("wrap", [lambda x: x, bc.asarray])
def test_a_write_by_the_core_moves_the_version(wrap):
    w, x = torch.ones(2, requires_grad=True), torch.ones(2)
    for write in (
        lambda: bc.ops.mul(x, 2, out=wrap(x)),
        lambda: bc.ops.sgd_step([wrap(x)], [torch.ones(2)], lr=1.0),
    ):
        y = (w * x).sum()
        write()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.backward()
