"""JAX's settings and its weak types, which the adapter follows."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import baracuda_core as bc
import baracuda_jax as bj
from baracuda_jax import handler


@pytest.fixture
def allows_tf32(monkeypatch):
    """Runs a function, and gives what each call that it compiled was planned with."""
    seen, plan = [], handler.Blueprint

    def noted(op, values, see, prefer, *rest):
        seen.append(prefer.allow_tf32)
        return plan(op, values, see, prefer, *rest)

    def run(function, *args):
        seen.clear()
        jax.block_until_ready(function(*args))
        return {*seen}

    monkeypatch.setattr(handler, "Blueprint", noted)
    return run


PRODUCTS = {
    "eager": lambda: lambda x: bj.matmul(x, x),
    "jit": lambda: jax.jit(lambda x: bj.linear(x, x)),
    "grad": lambda: jax.grad(lambda x: bj.matmul(x, x[0]).sum()),
    "vmap": lambda: jax.jit(jax.vmap(lambda x: bj.matmul(x[None], x[:, None]))),
    "fused": lambda: jax.jit(jax.grad(bj.fuse(lambda x: bj.tanh(x @ x).sum()))),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_one_function_follows_each_precision(name, allows_tf32):
    function, x = PRODUCTS[name](), np.ones((11, 11), "float32")
    for precision, expected in (None, True), ("highest", False):
        with jax.default_matmul_precision(precision):
            assert allows_tf32(function, x) == {expected}


@pytest.mark.parametrize(
    "expected, names",
    [
        (True, "default high bfloat16 tensorfloat32 TF32_TF32_F32 BF16_BF16_F32"),
        (False, "float32 F32_F32_F32 TF32_TF32_F32_X3 BF16_BF16_F32_X3 BF16_BF16_F32_X9"),
    ],
)
def test_each_name_of_a_precision(expected, names, allows_tf32):
    for name in names.split():
        with jax.default_matmul_precision(name):
            lowered = jax.jit(lambda x: bj.matmul(x, x)).lower
            assert allows_tf32(lowered, np.ones((2, 2), "float32")) == {expected}, name


def test_the_backward_pass_keeps_the_precision_of_its_forward_pass(allows_tf32):
    x = np.ones((13, 13), "float32")
    with jax.default_matmul_precision("highest"):
        _, pullback = jax.vjp(bj.matmul, x, x)
    with jax.default_matmul_precision(None):
        assert allows_tf32(pullback, x) == {False}


@pytest.mark.parametrize("precision", [None, "highest"])
def test_a_preference_wins(precision, allows_tf32):
    prefer, x = bc.Preference(allow_tf32=bool(precision)), np.ones((3, 3), "float32")
    ways = lambda x: bj.matmul(x, x, prefer=prefer), bj.fuse(lambda x: x @ x + x, prefer=prefer)
    with jax.default_matmul_precision(precision):
        for way in ways:
            lowered = jax.jit(jax.value_and_grad(lambda x, way=way: way(x).sum())).lower
            assert allows_tf32(lowered, x) == {prefer.allow_tf32}


@pytest.mark.parametrize("wrap", [lambda f: f, bj.fuse], ids=["plain", "fused"])
def test_linear_algebra_stays_exact(wrap, allows_tf32):
    gradient = jax.jit(jax.grad(wrap(lambda x: bj.linalg.solve_triangular(x, x, upper=True).sum())))
    with jax.default_matmul_precision(None):
        assert allows_tf32(gradient.lower, np.eye(3, dtype="float32")) == {False}


@pytest.mark.gpu
def test_precision_on_a_gpu():
    x = jax.device_put(np.full((256, 256), 1 + 2**-14, "float32"), jax.devices("gpu")[0])
    product = jax.jit(lambda x: bj.matmul(x, jnp.eye(256)))
    for precision, expected in (None, 1), ("highest", 1 + 2**-14):
        with jax.default_matmul_precision(precision):
            assert (product(x) == expected).all()


# Of a weak number, a weak array, a bfloat16 array and an int32 array.
TYPED = {
    "a weak array": lambda xp, s, w, h, i: xp.maximum(w, h),
    "a function of one": lambda xp, s, w, h, i: xp.exp(w),
    "a function of a number": lambda xp, s, w, h, i: xp.exp(s),
    "a chain": lambda xp, s, w, h, i: xp.add(xp.tanh(xp.add(w, s)), h),
    "a number's function and an element": lambda xp, s, w, h, i: xp.add(xp.exp(s), h[0]),
    "integers and a float": lambda xp, s, w, h, i: xp.add(i, s),
    "a choice": lambda xp, s, w, h, i: xp.where(h > 1, w, 0.0),
    "a comparison": lambda xp, s, w, h, i: xp.where(xp.isnan(w), h, w),
    "a view": lambda xp, s, w, h, i: xp.reshape(w, (3, 1)),
    "a join": lambda xp, s, w, h, i: xp.stack([w, h]),
    "a cast": lambda xp, s, w, h, i: xp.astype(w, "float32"),
    "a sum": lambda xp, s, w, h, i: xp.sum(w),
    "a float32 array": lambda xp, s, w, h, i: xp.add(xp.astype(h, "float32"), w),
}


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("name", TYPED)
def test_weak_types(name, x64):
    def ours(*arrays):
        return TYPED[name](bj, *arrays)

    with jax.enable_x64(x64):
        counts = jnp.arange(3, dtype="int32")
        arrays = jnp.asarray(0.1), jnp.full(3, 0.3), counts.astype("bfloat16"), counts
        expected = TYPED[name](jnp, *arrays)
        for way in ours, jax.jit(ours), bj.fuse(ours):
            found = way(*arrays)
            assert jax.typeof(found) == jax.typeof(expected)
            rtol = jnp.finfo(found.dtype).eps * 4 if found.dtype != bool else 0
            np.testing.assert_allclose(np.float64(found), np.float64(expected), float(rtol))


@pytest.mark.parametrize("wrap", [lambda f: f, bj.fuse], ids=["plain", "fused"])
def test_a_bfloat16_carry(wrap):
    def run(xp, wrap, start, rate):
        @wrap
        def step(h, x):
            return xp.where(x > 0, 1.0, 0.5), xp.exp(-rate)

        def body(h, x):
            gate, decay = step(h, x)
            return xp.add(h * gate * decay, jnp.full(h.shape, 0.25)), None

        return jax.lax.scan(body, start, jnp.array([[1, -1], [-1, 1]]))[0].sum()

    start = jnp.ones(2, jnp.bfloat16)
    found, expected = (
        jax.value_and_grad(run, (2, 3))(*way, start, 0.5)
        for way in ((bj, wrap), (jnp, lambda f: f))
    )
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected)):
        assert a.dtype == b.dtype
        np.testing.assert_allclose(np.float32(a), np.float32(b), 2**-7)


@pytest.mark.parametrize(
    "function, name",
    [
        (bj.sqrt, "sqrt"),
        (jax.jit(lambda x: bj.sqrt(bj.neg(-x)) + 1), "sqrt"),
        (jax.grad(lambda x: bj.log(x).sum()), "log"),
        (bj.fuse(lambda x: bj.sqrt(x) * 2), "fused"),
    ],
)
def test_debug_nans_names_the_op(function, name):
    with jax.debug_nans():
        for _ in range(2):  # the second call of each takes JAX's fast path
            assert jnp.isfinite(function(jnp.ones(2))).all()
            with pytest.raises(FloatingPointError, match=rf"\(nan\) encountered in {name}"):
                function(-jnp.ones(2))


def test_debug_infs():
    with jax.debug_infs(), pytest.raises(FloatingPointError, match=r"\(inf\) encountered in log"):
        bj.log(jnp.zeros(2))


def test_a_sharded_call_is_told_apart_in_the_persistent_cache(request):
    """JAX knows a partitioner only by an address, which another may have in another process."""
    flag = "jax_remove_custom_partitioning_ptr_from_cache_key"
    jax.config.update(flag, True)
    request.addfinalizer(lambda: jax.config.update(flag, False))
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:2], "rows")
    x = jax.device_put(np.zeros((2, 3), "float32"), jax.NamedSharding(mesh, jax.P("rows")))
    for function, value in (bj.sin, 0), (bj.cos, 1):
        np.testing.assert_array_equal(jax.jit(lambda x, f=function: f(x))(x), value)
