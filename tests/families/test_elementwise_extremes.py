"""Elementwise ops at zeros, infinities, NaN and the ends of each format."""

import math
from fractions import Fraction

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import baracuda_torch as bt
from baracuda_core import catalog
from baracuda_core.base import dtypes
from conformance.check import reference_of

MAGNITUDES = (0, 1e-40, 1e-30, 1e-7, 0.5, 1, 2, 2.5, 3, 6, 21, 88.5, 100, 1e7, 1e30, 3e38, math.inf)
REALS = [sign * x for x in MAGNITUDES for sign in (1.0, -1.0)] + [math.nan]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def formula_ops(arity):
    for name in (name for name in catalog.names() if catalog.family_of(name) == "elementwise"):
        if (op := catalog.find(name)).formula and not (op.entry.serves or op.entry.row):
            required = tuple(p.name for p in op.parameters if p.default is None)
            if required == op.operands and len(required) == arity and dtypes.float32 in op.dtypes:
                yield name


def ours(name, device, *tensors, **keywords):
    return getattr(bt, name)(*(x.to(device) for x in tensors), **keywords).cpu()


def assert_agree(actual, expected, inputs, rtol=4e-6, atol=1e-37):
    """Complex numbers are held to a share of their magnitude, or if infinite part by part."""
    expected = expected.to(actual.dtype)
    close = torch.isclose(actual, expected, rtol, atol, equal_nan=True)
    if actual.is_complex():
        parts = (torch.view_as_real(x) for x in (actual, expected))
        close |= torch.isclose(*parts, rtol, atol, equal_nan=True).all(-1)
    wrong = list(zip(*(x[~close].tolist() for x in (*inputs, actual, expected))))
    assert not wrong, f"{len(wrong)} of (inputs, ours, the reference's): {wrong[:6]}"


# These subtract nearly equal numbers, as their definitions do.
CANCELLING = {"tanhshrink", "logaddexp", "logaddexp2", "logit", "lgamma", "digamma", "hardsigmoid"}
# Where PyTorch's float64 is not the function's value. test_elementwise_special.py has that.
MISSED_BY_PYTORCH = {
    **dict.fromkeys(("i0", "special_i1"), torch.isinf),
    **{f"special_modified_bessel_i{n}": torch.isinf for n in (0, 1)},
    **{
        f"special_bessel_{n}": lambda x: x.isfinite() & (x.abs() > 1e7)
        for n in ("j0", "j1", "y0", "y1")
    },
    "special_airy_ai": lambda x: x.isfinite() & (x < -21),
    "sinc": lambda x: (x != 0) & (x.frac() == 0),
    "igamma": lambda a, x: a.isnan() | x.isnan(),
    "igammac": lambda a, x: a.isnan() | x.isnan() | ((a > 0) & (a < 1e-7)),
    "special_zeta": lambda s, q: (
        (q == math.inf) | ((s > 1e7) & (q > 1)) | ((s == 21) & (q.frac() == -0.5))
    ),
}


def trusted(name, *inputs):
    missed = MISSED_BY_PYTORCH.get(name)
    return [x[~missed(*inputs)] if missed else x.contiguous() for x in inputs]


@pytest.mark.parametrize("name", [n for n in formula_ops(1) if n not in ("gelu", "cbrt", "frexp")])
def test_real_unary(name, device):
    op, (x,) = catalog.find(name), trusted(name, torch.tensor(REALS))
    expected = reference_of(op)(x.double() if op.entry.upcast else x)
    actual = ours(name, device, x)
    assert_agree(actual, expected, [x], atol=1e-6 if name in CANCELLING else 1e-37)
    if name in ("neg", "abs", "floor", "ceil", "trunc", "round", "sqrt", "sin", "expm1", "log1p"):
        assert torch.equal(actual[x == 0].signbit(), expected[x == 0].signbit())


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_large_angles(name, dtype, device):
    """At every exponent, and where float32 comes nearest to a multiple of pi / 2."""
    info, drawn = torch.finfo(dtype), np.random.default_rng(0)
    exponents = np.arange(10, math.frexp(info.max)[1]).repeat(8)
    spread = np.ldexp(drawn.uniform(1, 1.99, len(exponents)), exponents)
    x = torch.tensor([*spread, 16367173 * 2.0**72, 105615, 2**31, info.max, math.inf], dtype=dtype)
    x = torch.cat([x, -x])
    expected = [math.nan if math.isinf(v) else getattr(math, name)(v) for v in x.tolist()]
    exact = torch.tensor(expected, dtype=torch.float64)
    assert_agree(ours(name, device, x), exact, [x], rtol=4 * info.eps, atol=0)


@pytest.mark.parametrize("backend", ["simulator", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_float64_nearest_to_a_multiple_of_half_pi(device):
    """The value is mpmath's. That of glibc, and so of NumPy, is 8 ulp away."""
    x = torch.tensor([6381956970095103 * 2.0**797], dtype=torch.float64)
    assert ours("cos", device, x).item() == pytest.approx(-4.687165924254628e-19, rel=3e-16, abs=0)


@pytest.mark.parametrize(
    "name", [n for n in formula_ops(2) if not n.endswith("_mul") and "_polynomial_" not in n]
)
def test_real_binary(name, device):
    op, (a, b) = (
        catalog.find(name),
        trusted(name, *torch.cartesian_prod(*[torch.tensor(REALS)] * 2).T),
    )
    expected = reference_of(op)(*(x.double() if op.entry.upcast else x for x in (a, b)))
    if name == "ldexp":  # the reference forms 2^b, which float64 cannot hold either
        a, b, expected = (x[~(b.isfinite() & (b.abs() > 1000))] for x in (a, b, expected))
    atol = 1e-6 if name in CANCELLING else 1e-37
    assert_agree(ours(name, device, a, b), expected, [a, b], atol=atol)


COMPLEX_REFERENCES = {
    **{
        name: getattr(np, name)
        for name in ["exp", "sqrt", "log", "log2", "log10", "sin", "cos", "tan"]
    },
    **{name: getattr(np, name) for name in ["sinh", "cosh", "tanh", "abs", "angle"]},
    **{
        f"a{name}": getattr(np, f"arc{name}")
        for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]
    },
    "expm1": lambda z: torch.tensor(z).expm1(),
    "log1p": lambda z: torch.tensor(z).log1p(),
}


@pytest.mark.parametrize("name", COMPLEX_REFERENCES)
@pytest.mark.parametrize(("dtype", "rtol"), [(torch.float32, 2e-6), (torch.float64, 1e-14)])
def test_complex_on_the_cuts_and_at_the_ends(name, dtype, rtol, device):
    """Against the C library in complex128, wherever it gives no NaN."""
    parts = torch.tensor(REALS[:-1], dtype=dtype)
    z = torch.view_as_complex(torch.cartesian_prod(parts, parts))
    with np.errstate(all="ignore"):
        expected = torch.as_tensor(COMPLEX_REFERENCES[name](z.numpy().astype(np.complex128)))
    z, expected = (x[~expected.isnan()] for x in (z, expected))
    assert_agree(ours(name, device, z), expected, [z], rtol)


@pytest.mark.parametrize("name", ["sinh", "cosh", "asin", "acos", "asinh", "acosh", "atanh"])
def test_complex_where_one_part_is_nan(name, device):
    """C leaves the other part's sign open."""
    parts = torch.tensor([0, 1, 1e30, math.inf, math.nan], dtype=torch.float64)
    z = torch.view_as_complex(torch.cartesian_prod(parts, parts))
    with np.errstate(all="ignore"):
        expected = torch.as_tensor(COMPLEX_REFERENCES[name](z.numpy()))
    found, expected = (torch.view_as_real(x).abs() for x in (ours(name, device, z), expected))
    torch.testing.assert_close(found, expected, equal_nan=True)


def every_value(dtype):
    return torch.arange(2**16).to(torch.int16).view(dtype)


def gelu_exactly(x):
    return x * torch.special.erfc(-x / math.sqrt(2)) / 2


APPROXIMATED = {
    "gelu": ("gelu", {}, gelu_exactly),
    "gelu tanh": ("gelu", {"approximate": "tanh"}, lambda x: F.gelu(x, approximate="tanh")),
    "silu": ("silu", {}, F.silu),
    "sigmoid": ("sigmoid", {}, torch.sigmoid),
}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("case", APPROXIMATED)
def test_approximations_are_lost_in_16_bits(case, dtype, device):
    name, keywords, reference = APPROXIMATED[case]
    x = every_value(dtype)
    x = x[x.abs() < 1e12]
    leaf, exact = x.to(device, copy=True).requires_grad_(), x.double().requires_grad_()
    actual, expected = getattr(bt, name)(leaf, **keywords), reference(exact)
    for result in (actual, expected):
        result.backward(torch.ones_like(result))
    eps, step = torch.finfo(dtype).eps, torch.finfo(dtype).tiny * torch.finfo(dtype).eps
    value = actual.detach().cpu().double()
    assert_agree(value, expected.detach(), [x], 0.55 * eps, max(0.55 * step, 1e-11))
    assert_agree(leaf.grad.cpu().double(), exact.grad, [x], 0.55 * eps, 2e-6)


def test_gelu_keeps_its_tail_and_its_limits(device):
    x = torch.tensor([*np.linspace(-12, 12, 97), *REALS], dtype=torch.float32)
    assert_agree(ours("gelu", device, x), gelu_exactly(x.double()), [x], rtol=2e-5)
    x = torch.tensor([3e38, -3e38, math.inf, math.nan], dtype=torch.bfloat16)
    assert_agree(ours("gelu", device, x), x.relu(), [x])


def test_cbrt(device):
    x = torch.tensor(REALS)
    assert_agree(ours("cbrt", device, x), x.sign() * x.double().abs() ** (1 / 3), [x])


@pytest.mark.parametrize("dtype", FLOATS)
def test_nextafter_is_exact(dtype, device):
    a, b = torch.cartesian_prod(*[torch.tensor(REALS, dtype=dtype)] * 2).T.contiguous()
    assert_agree(ours("nextafter", device, a, b), torch.nextafter(a, b), [a, b], 0, 0)


@pytest.mark.parametrize("dtype", FLOATS)
def test_fma_rounds_once(dtype, device):
    eps = torch.finfo(dtype).eps
    # 1536 * (1 + eps) lies half way between two numbers, so the faintest c decides.
    faint = 2.0**-24 if dtype == torch.float16 else 2.0**-120
    a, b, c = torch.tensor([[1536] * 2, [1 + eps] * 2, [faint, -faint]], dtype=dtype)
    assert ours("fma", device, a, b, c).tolist() == [1536 + 2048 * eps, 1536 + 1024 * eps]

    a, b = torch.randn(2, 64, dtype=dtype, generator=torch.Generator().manual_seed(0))
    triples = zip(*(map(Fraction, x.tolist()) for x in (a, b, -(a * b))))
    residues = torch.tensor([float(x * y + z) for x, y, z in triples], dtype=torch.float64)
    assert torch.equal(ours("fma", device, a, b, -(a * b)), residues.to(dtype))


def test_polygammas_of_negative_numbers(device):
    x = torch.linspace(-20.3, -0.07, 90, dtype=torch.float64).requires_grad_()
    leaf = x.detach().to(device).requires_grad_()
    actual, expected = bt.digamma(leaf), torch.digamma(x)
    for result in (actual, expected):
        result.backward(torch.ones_like(result))
    torch.testing.assert_close(actual.cpu(), expected, rtol=1e-12, atol=1e-12)
    torch.testing.assert_close(leaf.grad.cpu(), x.grad)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_nan_to_num_takes_the_extremes_of_the_dtype(dtype, device):
    x, largest = (
        torch.tensor([math.nan, math.inf, -math.inf, 2], dtype=dtype),
        torch.finfo(dtype).max,
    )
    assert ours("nan_to_num", device, x).tolist() == [0, largest, -largest, 2]
    assert ours("nan_to_num", device, x, nan=5, posinf=6, neginf=7).tolist() == [5, 6, 7, 2]


@pytest.mark.parametrize("dtype", FLOATS)
def test_frexp_is_exact(dtype, device):
    x = torch.tensor([*REALS, 5e-324, 6e-8], dtype=torch.float64).to(dtype)
    found = bt.frexp(x.to(device))
    mantissa, exponent = torch.frexp(x.double())
    assert_agree(found.mantissa.cpu(), mantissa, [x], 0, 0)
    assert found.exponent.dtype == torch.int32 and torch.equal(found.exponent.cpu(), exponent)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("fields", [(1, 0), (4, 3), (5, 2), (8, 7), (20, 60)])
def test_reduce_precision_is_jaxs(fields, dtype, device):
    x = every_value(dtype if dtype.itemsize == 2 else torch.float16)[::13].to(dtype)
    x = torch.cat([x, torch.tensor([*REALS, 1.5, 2.5, 1.0625, 1.1875, 248], dtype=dtype)])
    actual = bt.reduce_precision(x.to(device), *fields).cpu()
    expected = reference_of(catalog.find("reduce_precision"))(x, *fields)
    assert_agree(actual, expected, [x], 0, 0)
    assert torch.equal(actual[expected == 0].signbit(), expected[expected == 0].signbit())


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.complex64, torch.int32])
def test_isclose_rounds_as_pytorch_does(dtype, device):
    x = torch.tensor([*REALS, 1.00001, 1.001, 2**24, 2**24 + 1], dtype=torch.float64)
    x = (x if dtype != torch.int32 else x[x.abs() < 1e9]).to(dtype)
    a, b = x[:, None], x
    for options in ({}, {"rtol": 1e-3, "atol": 0.0, "equal_nan": True}, {"rtol": 0.0, "atol": 0.5}):
        assert torch.equal(ours("isclose", device, a, b, **options), a.isclose(b, **options))


def test_a_zero_remainder_has_the_sign_of_the_divisor(device):
    a, b = torch.cartesian_prod(torch.tensor([0.0, -0.0, 4, -4]), torch.tensor([2.0, -2])).T
    expected = [math.copysign(1, x % y) < 0 for x, y in zip(a.tolist(), b.tolist())]
    assert ours("remainder", device, a, b).signbit().tolist() == expected
