"""Each function of the namespace against NumPy's, on each backend, plain and fused."""

import inspect
from functools import partial

import jax
import numpy as np
import pytest
import torch

import baracuda_core as bc
import baracuda_jax as bj
import baracuda_torch as bt
from baracuda_bench.array_programs import PROGRAMS, inputs_of
from baracuda_core import array_api
from baracuda_core.api.trace import Trace

rng = np.random.default_rng(0)
ARRAYS = {
    "x": rng.standard_normal((3, 4)).astype("float32"),
    "p": rng.uniform(0.1, 0.9, (3, 4)),
    "z": (rng.standard_normal((3, 4)) + 1j * rng.standard_normal((3, 4))).astype("complex64"),
    "n": rng.integers(-5, 5, (3, 4), "int16"),
    "u": rng.integers(1, 5, (3, 4), "uint32"),
    "m": rng.random((3, 4)) < 0.5,
    "i": np.array([2, -3, 0]),
    "s": np.cov(rng.standard_normal((3, 9))),
    "odd": np.float32([np.nan, -np.inf, np.inf, -0.0, 2.5, -1.5]),
}
UNARY = """abs acos asin asinh atan atanh ceil conj cos cosh exp expm1 floor imag isfinite isinf
isnan log log10 log1p log2 negative positive real reciprocal round sign signbit sin sinh sqrt square
tan tanh trunc"""
BINARY = """add atan2 copysign divide equal floor_divide greater greater_equal hypot less less_equal
logaddexp maximum minimum multiply nextafter not_equal remainder subtract"""
WHOLE = "bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor pow"
CALLS = {
    "elementwise": [
        *(f"{name}(p)" for name in UNARY.split()),
        *(f"{name}(x, p)" for name in BINARY.split()),
        *(f"{name}(n, u)" for name in WHOLE.split()),
        *(f"logical_{name}(m, True)" for name in ("and", "or", "xor")),
        *("acosh(u)", "sign(odd)", "sign(z)", "round(z)", "floor(u)", "bitwise_invert(u)"),
        *("logical_not(m)", "maximum(0.5, n)", "clip(n, -2, 100000)", "clip(p, x, 0.5)"),
        *("where(m, 0.1, 2)", "where(m, n, x)", "astype(u, xp.int8)", "abs(u)", "negative(u)"),
    ],
    "creation": [
        *("arange(2, 9, 3)", "arange(0.5, 3)", "arange(3, 1)", "arange(4, dtype=xp.uint32)"),
        *("linspace(0, 1, 5, endpoint=False)", "eye(3, 4, k=1)", "eye(2, dtype=xp.uint16)"),
        *("zeros(3)", "ones((2, 1), dtype=xp.int8)", "full((2,), 2**64 - 1, dtype=xp.uint64)"),
        *("zeros_like(n)", "ones_like(z)", "full_like(x, 2)", "empty(0)", "empty_like(x[:0])"),
        *("meshgrid(i, x[0], u[0])", "tril(x, k=1)", "triu(u)", "asarray([x[0, 0], 2 * x[0, 1]])"),
        "asarray([[1.5, 2]]) + p[:, :2]",
    ],
    "shapes": [
        *("broadcast_arrays(x, i[:, None])", "broadcast_to(i, (2, 3))", "concat([x, p])"),
        *(
            "concat([n, u], axis=None)",
            "expand_dims(x, axis=(0, -1))",
            "flip(x)",
            "tile(i, (2, 2))",
        ),
        *("moveaxis(x, 0, -1)", "permute_dims(x, (1, 0))", "repeat(u, i + 3, axis=0)"),
        *("reshape(x.T, (2, -1))", "roll(x, 1, axis=(0, 1))", "squeeze(x[:1], axis=0)"),
        *("stack([x, p], axis=1)", "unstack(x, axis=1)", "matrix_transpose(z)"),
    ],
    "reductions": [
        *("sum(u)", "sum(m, axis=0)", "sum(x, axis=())", "prod(n, axis=1, keepdims=True)"),
        *("max(u, axis=0)", "min(odd)", "mean(n)", "var(x, correction=1)", "std(p, axis=0)"),
        *("all(n, axis=0)", "any(m)", "count_nonzero(z, axis=1, keepdims=True)", "argmax(m)"),
        *("argmin(x, axis=0)", "cumulative_sum(u, axis=0, include_initial=True)"),
        *("cumulative_prod(p[0])", "diff(x, axis=0, prepend=x[0, 0], append=x[:1])"),
    ],
    "searching": [
        *(
            "nonzero(m)",
            "take(u, i, axis=0)",
            "take_along_axis(x, i[:, None], axis=1)",
            "sort(odd)",
        ),
        *("argsort(n, axis=0, stable=True)", "searchsorted(xp.sort(x[0]), p, side='right')"),
        *("isin(n, i)", "unique_all(n)", "unique_inverse(u)", "unique_counts(m)"),
        "sort(xp.unique_values(n))",
    ],
    "linalg": [
        *("matmul(n, u.T)", "tensordot(x, p, axes=([0], [0]))", "vecdot(z, x, axis=-2)"),
        *(
            f"linalg.{name}(s)"
            for name in ["cholesky", "det", "slogdet", "eigvalsh", "inv", "svdvals"]
        ),
        *("linalg.cross(x, p[:, :1], axis=-2)", "linalg.outer(i, x[0])", "linalg.trace(n)"),
        *("linalg.diagonal(x, offset=1)", "linalg.matrix_power(s, -2)", "linalg.pinv(p)"),
        *("linalg.solve(xp.stack([s, 2 * s, s + 1]), s)", "linalg.matrix_rank(p)"),
        *("linalg.matrix_norm(p, ord='nuc')", "linalg.vector_norm(z, axis=0, ord=1)"),
        *("abs(xp.linalg.eigh(s).eigenvectors)", "abs(xp.linalg.qr(p).R)", "linalg.svd(p).S"),
        *("sort(abs(xp.linalg.eig(s).eigenvalues))", "sort(abs(xp.linalg.eigvals(s)))"),
    ],
    "fft": [
        *(f"fft.{name}(z, n=6, axis=0)" for name in ("fft", "ifft", "irfft", "hfft")),
        *(f"fft.{name}(p, norm='ortho')" for name in ("rfft", "ihfft", "fftn", "ifftn", "rfftn")),
        *("fft.irfftn(z)", "fft.fftfreq(5, d=0.1)", "fft.rfftfreq(6)", "fft.fftshift(n)"),
        "fft.ifftshift(x, axes=0)",
    ],
}


def assert_same(found, expected, call):
    pairs = (
        zip(found, expected, strict=True) if isinstance(expected, tuple) else [(found, expected)]
    )
    for ours, theirs in pairs:
        ours, theirs = ours.numpy(), np.asarray(theirs)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), call
        bound = 200 * np.finfo(ours.dtype).eps if ours.dtype.kind in "fc" else 0
        np.testing.assert_allclose(ours, theirs, bound, bound, err_msg=call)


@pytest.mark.parametrize("group", CALLS)
@pytest.mark.parametrize("fused", [False, True], ids=["plain", "fused"])
def test_against_numpy(group, fused, backend, device, monkeypatch):
    monkeypatch.setattr("baracuda_core.backends.default_device", lambda: device)
    arrays = [bc.asarray(x, device=device) for x in ARRAYS.values()]
    # The simulator takes a second for each kernel, and has run every op already.
    for call in CALLS[group][:: 8 if backend == "simulator" else 1]:
        function = eval(f"lambda xp, {', '.join(ARRAYS)}: xp.{call}")
        found = (bc.fuse(function) if fused else function)(array_api, *arrays)
        assert_same(found, function(np, *ARRAYS.values()), call)


def test_every_function_is_tested():
    text = " ".join(call for calls in CALLS.values() for call in calls)
    elsewhere = [
        "broadcast_shapes",
        "can_cast",
        "finfo",
        "from_dlpack",
        "iinfo",
        "isdtype",
        "result_type",
    ]
    names = [
        name for name, x in vars(array_api).items() if inspect.isfunction(x) and name[0] != "_"
    ]
    assert [name for name in sorted(names) if f"{name}(" not in text] == elsewhere


def test_dtypes_and_inspection():
    xp = bc.asarray([1]).__array_namespace__(api_version="2024.12")
    known = xp.__array_namespace_info__().dtypes()
    assert known.keys() == np.__array_namespace_info__().dtypes().keys()
    for name, dtype in known.items():
        for kind in "integral", "numeric", ("bool", "complex floating"), "signed integer":
            assert xp.isdtype(dtype, kind) == np.isdtype(np.dtype(name), kind)
        for other in known:
            assert xp.result_type(dtype, known[other], 1) == np.result_type(name, other, 1).name
            assert xp.can_cast(dtype, known[other]) == np.can_cast(name, other)
    assert xp.finfo(xp.complex64).eps == np.finfo("float32").eps
    assert xp.finfo(xp.bfloat16).eps == 2**-7 and xp.iinfo(xp.int8).min == -128
    assert xp.broadcast_shapes((3, 1), (4,), ()) == (3, 4)
    assert xp.ones((1,) * xp.__array_namespace_info__().capabilities()["max dimensions"]).sum() == 1
    with pytest.raises(ValueError, match="api_version"):
        xp.ones(1).__array_namespace__(api_version="2019.1")


def test_copy_is_obeyed():
    xp, host = array_api, np.zeros((2, 3))
    x = xp.from_dlpack(host)
    for shared in xp.asarray(x), xp.astype(x, x.dtype, copy=False), xp.reshape(x, (6,), copy=False):
        assert shared.data_ptr == host.ctypes.data
    for own in xp.asarray(x, copy=True), xp.astype(x, x.dtype), xp.reshape(x, (6,), copy=True), +x:
        assert own.data_ptr != host.ctypes.data
    with pytest.raises(ValueError, match="copy"):
        xp.reshape(x.T, (6,), copy=False)
    with pytest.raises(ValueError, match="copy"):
        xp.asarray(x, dtype=xp.float32, copy=False)


def test_a_count_is_a_size_and_a_mask_is_no_index():
    xp, mask = array_api, bc.asarray([True, False, True])
    assert xp.zeros((mask.sum(), 3)).reshape(mask.sum() + 1, -1).shape == (3, 2)
    with pytest.raises(TypeError, match="integers"):
        xp.take(mask, mask)


def test_floor_division_by_infinity_is_the_standards(device):
    x, y = (bc.asarray(a, device=device) for a in ([np.inf, -1.0, 1.0], [-2.0, np.inf, 0.1]))
    assert [*map(repr, (x // y).tolist())] == ["-inf", "-0.0", "9.0"]


def test_the_namespace_in_the_adapters_fused_functions():
    def run(xp, x):
        steps = xp.linspace(0, 1, 4, dtype=xp.float32)
        rows = xp.reshape(xp.concat([x, xp.flip(x, axis=1) * steps]), (2, -1))
        return xp.sum(xp.where(xp.greater(rows, 0), xp.maximum(rows, 0.5), xp.exp(rows)) ** 2)

    x = ARRAYS["x"]
    value, slopes = jax.value_and_grad(partial(run, jax.numpy))(x)
    ours = jax.jit(jax.value_and_grad(bj.fuse(partial(run, array_api))))(x)
    leaf = torch.tensor(x, requires_grad=True)
    (made := bt.fuse(partial(run, array_api))(leaf)).backward()
    for found in ours, (made.detach(), leaf.grad):
        np.testing.assert_allclose(found[0], value, 1e-5)
        np.testing.assert_allclose(found[1], slopes, 1e-5, 1e-6)


def test_a_warm_fused_call_does_not_trace_again(monkeypatch):
    weights, xp = bc.asarray(ARRAYS["x"].copy()), array_api
    function = bc.fuse(lambda x: xp.sum(xp.maximum(x, weights) * xp.arange(4), axis=-1))
    x = bc.asarray(ARRAYS["p"])
    function(x)
    monkeypatch.setattr(Trace, "call", None)
    weights[0] = 9
    expected = np.sum(np.maximum(ARRAYS["p"], weights.numpy()) * np.arange(4), axis=-1)
    np.testing.assert_allclose(function(x).numpy(), expected)


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_benchmarks_programs(name, device, monkeypatch):
    monkeypatch.setattr("baracuda_core.backends.default_device", lambda: device)
    function, hosts = PROGRAMS[name].function, inputs_of(PROGRAMS[name], 12)
    expected = function(np, *(x.astype("float64") for x in hosts))
    for run in function, bc.fuse(function):
        found = run(array_api, *map(array_api.asarray, hosts))
        np.testing.assert_allclose(found.numpy(), expected, 0, 1e-4 * np.abs(expected).max())
