"""Special functions and their gradients against mpmath, over the range of each format."""

import math
from collections.abc import Callable
from functools import cache, partial
from itertools import product
from typing import NamedTuple

import numpy as np
import pytest
import scipy.special
import torch
from mpmath import mp

import baracuda_torch as bt
from baracuda_core import catalog
from conformance.check import reference_of
from references import elementwise as references

DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["f32", "f64"])
INF, NAN = math.inf, math.nan


def relative(y, *_):
    return abs(y)


def exponential(y, *_):
    """The last place of an exponent is this much of its power."""
    return abs(y) * (1 + abs(mp.log(abs(y)))) if y else 0


def at_least_one(y, *_):
    return max(abs(y), 1)


def amplitude(y, x):
    return max(abs(y), 1 / mp.sqrt(x)) if x > 0.5 else abs(y)


class Exact(NamedTuple):
    """`size(y, *arguments)` is what the error is a share of."""

    function: Callable
    ulps: float
    size: Callable = relative


class Case(NamedTuple):
    """The slope is along the last argument. On the CPU, SciPy's own error in float64 is added."""

    points: list
    value: Exact
    slope: Exact | None = None
    scipy_error: float = 0
    call: Callable | None = None


def spread(low, high, count=40):
    return [*np.geomspace(low, high, count)]


def signed(values):
    return [*values, *(-x for x in values)]


def each(*axes):
    return [*product(*axes)]


SEAMS = [x * (1 + step) for x in (1, 1.5, 3.5, 4, 8) for step in (-2e-7, 0, 2e-7)]
MIDDLE = [*np.linspace(0.05, 13, 60), *SEAMS]
WIDE = [*spread(1e-36, 1e36), *MIDDLE]
UNTIL_OVERFLOW = [*spread(1e-36, 1, 12), *MIDDLE, *spread(13, 91), 300, 700, 713]
NORMAL = signed([*spread(1e-30, 1, 10), *MIDDLE, 20, 26, 37])
SHAPES = [1e-20, 1e-3, 0.3, 0.5, 1, 2.5, 3.9, 4, 11.5, 12, 40, 300, 3000]
RATIOS = [1e-6, 0.01, 0.3, 0.32, 0.6, 0.9, 1, 1.01, 1.2, 1.7, 2.3, 2.4, 9]
GAMMA = [(a, x) for a in SHAPES for x in (*(a * r for r in RATIOS), 1e-20, 1.4, 1.6, a + 1, 60)]
BETA_SHAPES = [1e-3, 0.5, 1, 3.5, 20, 700]
BETA = [
    (a, b, min(x, 0.9999))
    for a, b in each(BETA_SHAPES, BETA_SHAPES)
    for x in (1e-12, 0.2, 0.97, *(r * (a + 1) / (a + b + 2) for r in (0.7, 0.99, 1.01, 1.3)))
]
BETWEEN_POLES = [-0.3, -0.75, -1e-3, -1.9, -6.25, -41.125]


def scaled(kind, order, rate):
    return lambda x: kind(order, abs(x)) * mp.exp(rate * abs(x)) * mp.sign(x) ** order


I0, I1, I0E, I1E = (scaled(mp.besseli, order, rate) for rate in (0, -1) for order in (0, 1))


def sinc_slope(x):
    with mp.extradps(30):
        return (mp.cospi(x) - mp.sincpi(x)) / x


def erfcx(x):
    return mp.exp(x * x) * mp.erfc(x)


def log_ndtr(x):
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))


def ndtri(p):
    return mp.findroot(lambda x: mp.log(mp.ncdf(x) / p), scipy.special.ndtri(float(p)))


def polygamma(n):
    points = [*spread(0.01, 1e30 ** (1 / (n + 1)), 12), *MIDDLE[:60:5], *BETWEEN_POLES * (n > 1)]
    value = Exact(partial(mp.psi, n), 4 + n, relative if n else at_least_one)
    slope = Exact(partial(mp.psi, n + 1), 5 + n)
    return Case(each(points), value, slope, call=partial(bt.polygamma, n))


def multigamma(x):
    return sum(mp.loggamma(x - j / 2) for j in range(4)) + 3 * mp.log(mp.pi)


def power_size(y, s, q):
    """The last places of q + k and of s + 1 are this much of a power."""
    return abs(y) * (1 + s / 4 + abs(mp.log(abs(q))))


def gamma_density(a, x):
    return x ** (a - 1) * mp.exp(-x) * mp.rgamma(a)


def beta_density(a, b, x):
    return x ** (a - 1) * (1 - x) ** (b - 1) / mp.beta(a, b)


def beta_size(y, a, b, x):
    """Past the mean it is a complement."""
    return 1 if x > (a + 1) / (a + b + 2) else exponential(y)


def polynomial(exact, points):
    def size(y, x, n):
        return (n + 1) * max(abs(y), abs(exact(n + 1, x) / (1 + abs(x))), 1)

    degrees = [0, 1, 2, 7, 12, 13, 30]
    return Case(each(points, degrees), Exact(lambda x, n: exact(n, x), 2, size))


def chebyshev(sign):
    """Of the second, third or fourth kind."""
    return lambda n, x: mp.chebyu(n, x) + (sign * mp.chebyu(n - 1, x) if n else 0)


def hermite_e(n, x):
    return mp.hermite(n, x / mp.sqrt(2)) / mp.sqrt(2) ** n


INTERVAL = signed([1e-3, 0.3, 0.77, 0.984375, 1])
CHEBYSHEV = {"t": mp.chebyt, "u": chebyshev(0), "v": chebyshev(-1), "w": chebyshev(1)}
CASES = {
    "sinc": Case(
        each(signed([*spread(1e-12, 1e5), *MIDDLE[:60]])),
        Exact(mp.sincpi, 4),
        Exact(sinc_slope, 8, lambda y, x: min(abs(3 * x), 1 / abs(x))),
    ),
    "i0": Case(each(signed(UNTIL_OVERFLOW)), Exact(I0, 6), Exact(I1, 6)),
    "special_i1": Case(
        each(signed(UNTIL_OVERFLOW)), Exact(I1, 6), Exact(lambda x: I0(x) - I1(x) / x, 8)
    ),
    "special_i0e": Case(
        each(signed(WIDE)),
        Exact(I0E, 6),
        Exact(lambda x: I1E(x) - mp.sign(x) * I0E(x), 8, lambda _, x: I0E(x)),
    ),
    "special_i1e": Case(
        each(signed(WIDE)),
        Exact(I1E, 6),
        Exact(lambda x: I0E(x) - I1E(x) * (mp.sign(x) + 1 / x), 8, lambda _, x: I0E(x)),
    ),
    **{
        f"special_{prefix}modified_bessel_k{n}": Case(
            each(points), Exact(scaled(mp.besselk, n, rate), 6)
        )
        for n in (0, 1)
        for prefix, rate, points in (("", 0, UNTIL_OVERFLOW), ("scaled_", 1, WIDE))
    },
    **{
        f"special_bessel_{kind}{n}": Case(
            each([*WIDE, 24, 26]), Exact(partial(exact, n), 8, amplitude), scipy_error=2e-15
        )
        for n in (0, 1)
        for kind, exact in (("j", mp.besselj), ("y", mp.bessely))
    },
    "special_airy_ai": Case(
        each([*signed(MIDDLE), *spread(13, 100, 9), *(-x for x in spread(13, 1e7, 20))]),
        Exact(mp.airyai, 8, lambda y, x: (y if x > 0 else (1 - x) ** -0.25) * (1 + abs(x) ** 1.5)),
    ),
    "special_erfcx": Case(
        each([*NORMAL, *spread(10, 1e6)]),
        Exact(erfcx, 4, exponential),
        Exact(
            lambda x: 2 * x * erfcx(x) - 2 / mp.sqrt(mp.pi),
            16,
            lambda y, x: exponential(y) + (x <= 24),
        ),
    ),
    "special_ndtr": Case(
        each(NORMAL), Exact(mp.ncdf, 4, exponential), Exact(mp.npdf, 4, exponential)
    ),
    "special_log_ndtr": Case(
        each([*NORMAL, *(-x for x in spread(10, 1e18))]),
        Exact(log_ndtr, 4, exponential),
        Exact(lambda x: mp.npdf(x) / mp.ncdf(x), 4, exponential),
    ),
    "special_ndtri": Case(
        each([*spread(1e-37, 0.4), 0.499, 0.6, 0.9, 1 - 2**-24]),
        Exact(ndtri, 6),
        Exact(lambda p: 1 / mp.npdf(ndtri(p)), 12, exponential),
    ),
    **{f"polygamma {n}": polygamma(n) for n in (0, 1, 2, 5, 40)},
    "mvlgamma": Case(
        each([1.5 + x for x in spread(1e-3, 1e30)]),
        Exact(multigamma, 4),
        Exact(lambda x: sum(mp.psi(0, x - j / 2) for j in range(4)), 6, at_least_one),
        call=lambda x: bt.mvlgamma(x, 4),
    ),
    "special_zeta": Case(
        each([1.001, 1.5, 2, 7.5, 21], [*spread(0.05, 40, 8), 100.5]) + each([2, 5], BETWEEN_POLES),
        Exact(mp.zeta, 4, power_size),
        Exact(lambda s, q: -s * mp.zeta(s + 1, q), 4, power_size),
        scipy_error=1e-11,
    ),
    "igamma": Case(
        GAMMA,
        Exact(lambda a, x: mp.gammainc(a, 0, x, regularized=True), 24, exponential),
        Exact(gamma_density, 24, exponential),
        scipy_error=1e-11,
    ),
    "igammac": Case(
        GAMMA,
        Exact(lambda a, x: mp.gammainc(a, x, regularized=True), 24, exponential),
        Exact(lambda a, x: -gamma_density(a, x), 24, exponential),
        scipy_error=1e-11,
    ),
    "betainc": Case(
        BETA,
        Exact(lambda a, b, x: mp.betainc(a, b, 0, x, regularized=True), 24, beta_size),
        Exact(beta_density, 24, exponential),
        scipy_error=1e-11,
    ),
    **{
        f"special_chebyshev_polynomial_{kind}": polynomial(exact, [*INTERVAL, -1.5, 3])
        for kind, exact in CHEBYSHEV.items()
    },
    "special_legendre_polynomial_p": polynomial(mp.legendre, [*INTERVAL, -1.5, 3]),
    "special_laguerre_polynomial_l": polynomial(
        lambda n, x: mp.laguerre(n, 0, x), [*INTERVAL[:4], -3, 4.5, 20]
    ),
    "special_hermite_polynomial_h": polynomial(mp.hermite, [*INTERVAL, -4.5, 7]),
    "special_hermite_polynomial_he": polynomial(hermite_e, [*INTERVAL, -4.5, 7]),
}


@cache
def points_of(name):
    """As float32 holds them, so that one evaluation serves both formats."""
    return torch.tensor(CASES[name].points, dtype=torch.float32).double()


@cache
def evaluated(name, exact):
    rows = []
    with mp.workdps(60 if "zeta" in name or "ndtr" in name else 32):
        for point in points_of(name).tolist():
            at = [*map(mp.mpf, point)]
            y = mp.re(exact.function(*at))
            rows.append([float(y), float(exact.size(y, *at))])
    return torch.tensor(rows, dtype=torch.float64).T


@DTYPES
@pytest.mark.parametrize("name", CASES)
def test_values_and_slopes(name, dtype, device, backend):
    case, points, info = CASES[name], points_of(name), torch.finfo(dtype)
    *others, x = (column.to(device, dtype, copy=True) for column in points.T)
    y = (case.call or getattr(bt, name))(*others, x.requires_grad_(bool(case.slope)))
    found = [(y.detach().cpu(), case.value)]
    if case.slope:
        found.append((torch.autograd.grad(y, x, torch.ones_like(y))[0].cpu(), case.slope))
    for actual, exact in found:
        expected, size = evaluated(name, exact)
        allowed = (exact.ulps * info.eps + case.scipy_error * (backend == "cpu")) * size + info.tiny
        near = ((actual - expected).abs() <= allowed) & allowed.isfinite()
        wrong = ~(near | (actual == expected.to(dtype)))
        assert not wrong.any(), [*zip(*(t[wrong][:4].tolist() for t in (points, actual, expected)))]


def on(device, dtype, *columns):
    return [torch.as_tensor(column, dtype=dtype).to(device) for column in columns]


def tail_by_quadrature(log_density, mean, deviation, x):
    """Of a bell whose mass lies within 40 deviations of its mean."""
    cuts = mp.linspace(mean - 40 * deviation, x, 9)
    return float(mp.quad(lambda t: mp.exp(log_density(t)), cuts, method="gauss-legendre"))


@DTYPES
@pytest.mark.parametrize("a", [2.0**14, 2.0**18, 2.0**33, 2.0**38])
def test_large_shapes(a, dtype, device):
    """The last place of x is worth sqrt(a) of the result's."""
    b, steps = 3 * a, torch.tensor([-3, 0, 0.7], dtype=torch.float64)
    deviation = math.sqrt(3 / 64 / a)
    z, x = (a + math.sqrt(a) * steps).to(dtype), (0.25 + deviation * steps).to(dtype)
    with mp.workdps(32):
        scale = mp.loggamma(a), mp.log(mp.beta(a, b))
        gamma = partial(tail_by_quadrature, lambda t: (a - 1) * mp.log(t) - t - scale[0], a, a**0.5)
        beta = partial(
            tail_by_quadrature,
            lambda t: (a - 1) * mp.log(t) + (b - 1) * mp.log(1 - t) - scale[1],
            0.25,
            deviation,
        )
        expected = [*map(gamma, z.tolist())], [*map(beta, x.tolist())]
    eps = torch.finfo(dtype).eps
    assert bt.igamma(*on(device, dtype, [a] * 3, z)).tolist() == pytest.approx(
        expected[0], abs=8 * eps
    )
    found = bt.betainc(*on(device, dtype, [a] * 3, [b] * 3, x)).tolist()
    assert found == pytest.approx(expected[1], abs=math.sqrt(a) * eps)


@DTYPES
def test_betainc_where_one_less_x_rounds_to_one(dtype, device):
    """As b grows it becomes the gamma distribution of b x."""
    x = torch.tensor([0.5, 2, 5, 12], dtype=torch.float64)
    found = bt.betainc(*on(device, dtype, [2.5] * 4, [2.0**70] * 4, x * 2.0**-70)).cpu()
    expected = torch.igamma(torch.tensor(2.5, dtype=torch.float64), x).to(dtype)
    torch.testing.assert_close(found, expected, rtol=32 * torch.finfo(dtype).eps, atol=0)


@DTYPES
def test_betainc_at_the_ends(dtype, device):
    shapes = [-1, 0, 0.5, 2, INF, NAN]
    a, b, x = torch.tensor(each(shapes, shapes, [-0.5, 0, 0.25, 1, 2, NAN]), dtype=torch.float64).T
    found = bt.betainc(*on(device, dtype, a, b, x)).cpu()
    torch.testing.assert_close(found, references.betainc(a, b, x).to(dtype), equal_nan=True)


@DTYPES
def test_limits(dtype, device):
    def at(function, *columns):
        return function(*on(device, dtype, *columns)).tolist()

    assert at(bt.i0, [-INF, 0, INF]) == [INF, 1, INF]
    assert at(bt.special_i1, [-INF, 0, INF]) == [-INF, 0, INF]
    assert at(partial(bt.polygamma, 1), [-3, 0, INF]) == [INF, INF, 0]
    assert at(partial(bt.polygamma, 2), [-3, 0, INF]) == [-INF, -INF, 0]
    assert at(bt.special_zeta, [1, 2, 2, INF, INF, INF], [3, -4, INF, 0.5, 1, 2]) == [
        INF,
        INF,
        0,
        INF,
        1,
        0,
    ]
    assert at(bt.sinc, [0, 1, -7, 3e38]) == [1, 0, 0, 0]


@DTYPES
def test_slopes_at_zero(dtype, device):
    for function, slope in (
        (bt.sinc, 0),
        (bt.special_i0e, 0),
        (bt.special_i1, 0.5),
        (bt.special_i1e, 0.5),
        (lambda x: bt.igamma(torch.ones_like(x), x), 1),
    ):
        x = torch.zeros(3, dtype=dtype, device=device, requires_grad=True)
        y = function(x)
        assert torch.autograd.grad(y, x, torch.ones_like(y))[0].tolist() == [slope] * 3


def test_zeta_far_below_zero(device):
    """The terms of an odd power cancel in pairs about 0."""
    q = 0.5 - 2.0**45
    found = bt.special_zeta(*on(device, torch.float64, [3, 2], [q, q])).tolist()
    assert found == pytest.approx([0.5 / q**2, math.pi**2 + 1 / q], rel=1e-13, abs=0)


@pytest.mark.parametrize("name", [n for n in catalog.names() if "_polynomial_" in n])
def test_degrees_are_truncated(name, device):
    x, n = torch.tensor(each([0.25, NAN], [-INF, -3, -1, -0.5, 0.9, 1.9, 3.5, 13.7, NAN])).T
    expected = reference_of(catalog.find(name))(x.double(), n.nan_to_num(-1, neginf=-1).double())
    found = getattr(bt, name)(x.to(device), n.to(device)).cpu()
    torch.testing.assert_close(found, expected.float(), rtol=1e-5, atol=1e-5, equal_nan=True)


def test_high_degrees(device):
    x, n = on(device, torch.float64, [0.5, -1, 2], [3e6 + 1, 3e6 + 1, INF])
    found = bt.special_chebyshev_polynomial_t(x, n).tolist()
    assert found == pytest.approx([0.5, -1, NAN], abs=1e-8, nan_ok=True)
    assert bt.special_legendre_polynomial_p(x, n).isnan().all()
