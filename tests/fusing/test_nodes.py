"""The IR and its derivatives, against PyTorch."""

import re

import numpy as np
import pytest
import torch
from torch.distributions import Beta, Gamma

from baracuda_core import catalog
from baracuda_core.base.dtypes import as_dtype, float32, float64, int64
from baracuda_core.families.map import traits
from baracuda_core.ir import derivative, formula, nodes, to_cuda, to_numpy
from baracuda_core.planning.gradients import Tape
from baracuda_torch.front import TORCH
from conformance.check import reference_of

close = torch.testing.assert_close
OPS = TORCH.namespace(None)


def differentiated(text, dims, tensors, cotangent):
    """A formula over a, b and c: its result, and their gradients."""
    sources = [*map(OPS.wrap, tensors)]
    tape = Tape(OPS, sources)
    dtype = as_dtype(cotangent.dtype)
    result = tape.along(text, dims, dtype, **dict(zip("abc", tape.wrap(sources))))
    found = tape.gradients([result], [OPS.wrap(cotangent)], sources)
    return result.data.data, *(g.data if g else torch.zeros_like(x) for g, x in zip(found, tensors))


def check(text, reference, *tensors, dims=(), **tolerances):
    leaves = [x.clone().requires_grad_() for x in tensors]
    cotangent = torch.randn_like(result := reference(*leaves))
    expected = result, *torch.autograd.grad(result, leaves, cotangent, materialize_grads=True)
    close(differentiated(text, dims, tensors, cotangent), expected, **tolerances)


def test_integers_stay_exact_beside_floats(device):
    i = torch.tensor([2**24 + 1, 2**24 + 2, 2**53 + 1], device=device)
    x = torch.full((3,), 1.5, device=device)
    found = OPS.map("(i % 2) * x", float32, i=OPS.wrap(i), x=OPS.wrap(x))
    assert found.data.tolist() == [1.5, 0, 1.5]


def _gradient_text(depth):
    results = formula.read("gelu(" * depth + "x" + ")" * depth, (("x", float32),), float32)
    x, grad = (nodes.operand(k, float32) for k in range(2))
    found = derivative.gradients(results, [grad], [x], lambda _: False)
    return to_cuda.function("apply", to_cuda.operands(2), found)


def test_a_derivative_grows_linearly_with_depth():
    sizes = [len(_gradient_text(depth)) for depth in (4, 8, 16)]
    assert sizes[1] < 3000
    assert sizes[2] - sizes[1] < 2.2 * (sizes[1] - sizes[0])


def test_nested_gelus():
    def reference(x):
        for _ in range(8):
            x = torch.nn.functional.gelu(x)
        return x

    check("gelu(" * 8 + "a" + ")" * 8, reference, 3 * torch.randn(50, dtype=torch.float64))


# Where a rule's function is not PyTorch's of the same name. Arguments lie in (0.1, 0.9).
RULES = {
    "acosh": ("acosh(a + 1)", lambda a: torch.acosh(a + 1)),
    "add_to_odd": ("add_to_odd(a, b)", torch.add),
    "abs": ("abs(a - 0.5)", lambda a: (a - 0.5).abs()),
    **{
        f"bessel_{name}": (f"bessel_{name}(a - 0.5)", lambda a, f=f: f(a - 0.5))
        for name in ("i0", "i0e", "i1", "i1e")
        for f in [getattr(torch.special, name)]
    },
    "beta_density": ("beta_density(a, b, c)", lambda a, b, c: Beta(a, b).log_prob(c).exp()),
    "cast": ("float64(complex128(a))", lambda a: a * 1),
    "cbrt": ("cbrt(a)", lambda a: a ** (1 / 3)),
    "complex": ("complex(a, b)", torch.complex),
    "copysign": ("copysign(a - 0.5, b - 0.5)", lambda a, b: torch.copysign(a - 0.5, b - 0.5)),
    "divide_with": ("divide_with(a, b, 1 / b)", torch.div),
    "erfcx": ("erfcx(40 * a)", lambda a: torch.special.erfcx(40 * a)),
    "exp_approx": ("exp_approx(a)", torch.exp),
    "fma": ("fma(a, b, c)", lambda a, b, c: a * b + c),
    "gamma_density": ("gamma_density(a, b)", lambda a, b: Gamma(a, 1).log_prob(b).exp()),
    "imag": ("imag(complex(a, b))", lambda a, b: b * 1),
    "integer_pow": ("a ** 3", lambda a: a**3),
    "ldexp": ("ldexp(a, b)", lambda a, b: a * 2**b),
    "multigamma": ("multigamma(0, 2, a + 1)", lambda a: (a + 1).lgamma() + (a + 0.5).lgamma()),
    "normal_cdf": ("normal_cdf(a)", torch.special.ndtr),
    "normal_cdf_approx": ("normal_cdf_approx(a)", torch.special.ndtr),
    "normcdfinv": ("normcdfinv(a)", torch.special.ndtri),
    "polygamma": ("polygamma(2, a)", lambda a: torch.polygamma(2, a)),
    "reduce_precision": ("reduce_precision(a, 11, 40)", lambda a: a * 1),
    "round_to_f32": ("round_to_f32(a)", lambda a: a.float().double()),
    "rounded_product": ("rounded_product(a, b)", torch.mul),
    "sigmoid_approx": ("sigmoid_approx(a)", torch.sigmoid),
    "sinpi": ("sinpi(9 * a)", lambda a: torch.sin(9 * torch.pi * a)),
    "softplus": ("softplus(a)", torch.nn.functional.softplus),
    "tanh_approx": ("tanh_approx(a)", torch.tanh),
    "uniform_pow": ("uniform_pow(a, 1.7)", lambda a: a**1.7),
    "zeta": ("zeta(2.5, a)", lambda a: torch.special.zeta(2.5, a)),
}
BINARY = "add atan2 div fmax fmin fmod hypot logaddexp maximum minimum mul pow remainder sub xlogy"
FUNCTIONS = *derivative._TANGENTS, *derivative._COTANGENTS, *derivative._ALIKE
COMPLEX = """abs acos acosh add asin asinh atan atanh conj cos cosh div exp exp2 expm1 imag log
log10 log1p log2 mul neg pow real rsqrt sigmoid sign sin sinh sqrt sub tan tanh"""


def _called(name):
    return f"{name}({'a, b' if name in BINARY.split() else 'a'})"


def _arguments(text, make):
    return [make() for _ in set(re.findall(r"\b[abc]\b", text))]


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if "." not in name])
def test_a_rule_for_real_numbers(name):
    text, reference = RULES.get(name) or (_called(name), getattr(torch, name))
    tensors = _arguments(text, lambda: 0.1 + 0.8 * torch.rand(40, dtype=torch.float64))
    check(text, reference, *tensors)


@pytest.mark.parametrize("name", COMPLEX.split())
def test_a_rule_for_complex_numbers(name):
    reference = getattr(torch, {"sign": "sgn", "conj": "conj_physical"}.get(name, name))
    tensors = _arguments(_called(name), lambda: torch.randn(40, dtype=torch.complex128))
    check(_called(name), reference, *tensors)


@pytest.mark.parametrize("name", ["maximum", "minimum"])
def test_ties_share_a_gradient(name):
    check(_called(name), getattr(torch, name), *torch.randint(3, (2, 40)).double())


@pytest.mark.parametrize(
    "text",
    [
        "sqrt(a) if a > 0 else a",
        "a if a <= 0 else a * exp(-0.5 * log(a))",
        "r = sqrt(a); (r if a > 4 else r * r / r) if a > 0 else a",
        "r = sqrt(a); (r if a > 4 else 0) + (r if 0 < a <= 4 else 0) + (a if a <= 0 else 0)",
    ],
)
def test_a_branch_that_is_not_taken_adds_no_nan(text, device):
    x = torch.tensor([-1.0, 0.0, 4.0, 16.0], device=device)
    result, gradient = differentiated(text, (), [x], torch.ones_like(x))
    close(result.tolist(), [-1.0, 0.0, 2.0, 4.0], atol=1e-6, rtol=0)
    close(gradient.tolist(), [1.0, 1.0, 0.25, 0.125], atol=1e-6, rtol=0)


def _along(function, x, dims, **options):
    return function(x, dims, keepdim=True, **options)


ROWS = {
    "a * b / sum(a * a)": lambda a, b, d: a * b / _along(torch.sum, a * a, d),
    "mean(a * b)": lambda a, b, d: _along(torch.mean, a * b, d),
    "(a - amin(a)) * amax(a + b)": lambda a, b, d: (
        (a - _along(torch.amin, a, d)) * _along(torch.amax, a + b, d)
    ),
    "m, v = moments(a); (a - m) * rsqrt(v) + b": lambda a, b, d: (
        (a - _along(torch.mean, a, d)) / _along(torch.std, a, d, correction=0) + b
    ),
    "peak, total = sum_exp(a * b); peak + log(total)": lambda a, b, d: _along(
        torch.logsumexp, a * b, d
    ),
    "sum(b * sin(a - mean(a)))": lambda a, b, d: _along(
        torch.sum, b * torch.sin(a - _along(torch.mean, a, d)), d
    ),
}


@pytest.mark.parametrize("text", ROWS)
@pytest.mark.parametrize("dims", [(2,), (0,), (1, 2), (0, 1, 2)], ids=str)
@pytest.mark.parametrize("other", [(3, 4, 5), (5,), (3, 4, 1), ()], ids=str)
def test_reductions_in_a_formula(text, dims, other):
    a, b = (torch.randn(shape, dtype=torch.float64) for shape in ((3, 4, 5), other))
    check(text, lambda a, b: ROWS[text](a, b, dims), a, b, dims=dims)


def _in_an_entry(text, tensors):
    """Evaluated as the formula of an entry whose parameters are the tensors' names."""
    typed = tuple((name, as_dtype(x.dtype)) for name, x in tensors.items())
    compute = typed[-1][1] if typed[-1][1] != "bool" else float64
    results = traits.reader((None, typed, (), (), compute, compute)).results(text)
    with np.errstate(all="ignore"):
        (found,) = to_numpy.evaluate(results, [x.numpy() for x in tensors.values()])
    return torch.as_tensor(found)


POINTWISE = [
    op
    for op in map(catalog.find, catalog.names())
    if op.formula and op.entry.reference and not op.entry.row and len(op.results) == 1
]


@pytest.mark.parametrize("op", POINTWISE, ids=lambda op: op.name)
def test_a_formula_calls_any_formula_op(op):
    def argument(name):
        if name not in op.operands or (op.name, name) == ("masked_fill", "value"):
            return 2
        if name in ("condition", "mask"):
            return torch.rand(20) < 0.5
        if float64 in op.dtypes:
            return 0.1 + 0.8 * torch.rand(20, dtype=torch.double)
        return torch.randn(20, dtype=torch.cdouble) if op.name == "imag" else torch.arange(1, 21)

    required = (p.name for p in op.parameters if p.default is None or p.name == "min")
    arguments = {name: argument(name) for name in required}
    tensors = {name: x for name, x in arguments.items() if torch.is_tensor(x)}
    call = f"{op.name}({', '.join(name if name in tensors else '2' for name in arguments)})"
    expected = reference_of(op)(*arguments.values())
    close(_in_an_entry(call, tensors), expected, equal_nan=True, check_dtype=False)


def test_a_called_op_knows_which_of_its_own_arguments_are_numbers():
    """div multiplies by the reciprocal of a number, and names its divisor `other`."""
    typed = ("x", float32), ("other", float32)
    key = None, typed, (("numbers", ("other",)),), (), float32, float32
    (by_tensor,), (by_number,) = map(traits.reader(key).results, ["div(other, x)", "div(x, other)"])
    assert by_tensor.op == "div" != by_number.op


def test_nodes_survive_as_text():
    text = "(-0.0 if x > inf else nan) + i * -3, complex(x, 1) * 2j, sum(x), i > 2**40 or x < 1e-40"
    typed = ("x", float64), ("i", int64), (formula.ROW_LENGTH, float64)
    results = formula.read(text, typed, float64)
    assert nodes.read(nodes.write(results)) == results
