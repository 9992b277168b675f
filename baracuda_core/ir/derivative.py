"""Reverse-mode differentiation of nodes. Complex gradients follow PyTorch."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce

from baracuda_core.base.dtypes import bool_
from baracuda_core.base.errors import UnsupportedError
from baracuda_core.ir import nodes
from baracuda_core.ir.formula import Reader, reduction
from baracuda_core.ir.nodes import POSITION, TRUE, Node
from baracuda_core.ir.reducers import REDUCERS

_UNKNOWN = "?"  # where None is zero, this is an error
# For y = f(a, b, c): the tangent of y that a tangent d of each argument makes. These functions are
# holomorphic, so an argument's cotangent is the conjugate of that for d = conj(cotangent of y).
_TANGENTS: dict[str, tuple[str | None, ...]] = {
    "acos": ("-d * rsqrt((1 - a) * (1 + a))",),
    "acosh": ("d * (rsqrt(a - 1) * rsqrt(a + 1))",),
    "add": ("d", "d"),
    "add_to_odd": ("d", "d"),
    "asin": ("d * rsqrt((1 - a) * (1 + a))",),
    "asinh": ("d * rsqrt(1 + a * a)",),
    "atan": ("d / (1 + a * a)",),
    "atan2": (
        "h = hypot(a, b); 0 if h == 0 else d * (b / h) / h",
        "h = hypot(a, b); 0 if h == 0 else -d * (a / h) / h",
    ),
    "atanh": ("d / ((1 - a) * (1 + a))",),
    "bessel_i0": ("d * bessel_i1(a)",),
    "bessel_i0e": ("d * (bessel_i1e(a) - sign(a) * y)",),
    "bessel_i1": ("d * (0.5 if abs(a) < 1e-20 else abs(y) if isinf(y) else bessel_i0(a) - y / a)",),
    "bessel_i1e": ("d * (0.5 if abs(a) < 1e-20 else bessel_i0e(a) - sign(a) * y - y / a)",),
    "beta_density": (
        "d * y * (log(c) - digamma(a) + digamma(a + b))",
        "d * y * (log1p(-c) - digamma(b) + digamma(a + b))",
        "d * y * ((a - 1) / c - (b - 1) / (1 - c))",
    ),
    "cbrt": ("d / (3 * y * y)",),
    "copysign": ("d * sign(a) * copysign(1.0, b)", None),
    "cos": ("-d * sin(a)",),
    "cosh": ("d * sinh(a)",),
    "digamma": ("d * polygamma(1, a)",),
    "div": ("d / b", "-d * (y / b)"),
    "divide_with": ("divide_with(d, b, c)", "-d * (y / b)", None),
    "erf": ("d * exp(-a * a) * 1.1283791670955126",),
    "erfc": ("-d * exp(-a * a) * 1.1283791670955126",),
    # Far out the difference cancels, and its asymptotic series stands in.
    "erfcx": (
        """r = 0.5 / (a * a)
far = r * (1 - 3 * r * (1 - 5 * r * (1 - 7 * r * (1 - 9 * r * (1 - 11 * r * (1 - 13 * r))))))
-1.1283791670955126 * d * (far if a > (6 if single else 24) else 1 - 1.772453850905516 * a * y)""",
    ),
    "erfinv": ("d * exp(y * y) * 0.886226925452758",),
    "exp": ("d * y",),
    "exp2": ("d * y * 0.6931471805599453",),
    "expm1": ("d * exp(a)",),
    "fma": ("d * b", "d * a", "d"),
    "fmax": ("d if y == a else 0", "0 if y == a else d"),
    "fmod": ("d", "-d * trunc(a / b)"),
    "gamma_density": ("d * y * (log(b) - digamma(a))", "d * y * ((a - 1) / b - 1)"),
    "hypot": ("d * (a / y)", "d * (b / y)"),
    "integer_pow": ("0 if b == 0 else d * b * integer_pow(a, b - 1)", None),
    "ldexp": ("ldexp(d, b)", "d * y * 0.6931471805599453"),
    "lgamma": ("d * digamma(a)",),
    "log": ("d / a",),
    "log10": ("d / (a * 2.302585092994046)",),
    "log1p": ("d / (1 + a)",),
    "log2": ("d / (a * 0.6931471805599453)",),
    "logaddexp": ("d * sigmoid(a - b)", "d * sigmoid(b - a)"),
    "maximum": (
        "0 if a < b else 0.5 * d if a == b else d",
        "0 if a > b else 0.5 * d if a == b else d",
    ),
    "minimum": (
        "0 if a > b else 0.5 * d if a == b else d",
        "0 if a < b else 0.5 * d if a == b else d",
    ),
    "mul": ("d * b", "d * a"),
    "multigamma": (None, None, "d * multigamma(a + 1, b, c)"),
    "neg": ("-d",),
    "normal_cdf": ("d * exp(-0.5 * a * a) * 0.3989422804014327",),
    "normcdfinv": ("d * exp(0.5 * y * y) * 2.5066282746310002",),
    "polygamma": (None, "d * polygamma(a + 1, b)"),
    "pow": ("0 if b == 0 else d * b * pow(a, b - 1)", "0 if y == 0 else d * y * log(a)"),
    "reduce_precision": ("reduce_precision(d, b, c)", None, None),
    "remainder": ("d", "-d * floor_divide(a, b)"),
    "round_to_f32": ("d",),
    "rsqrt": ("-0.5 * d * y * y * y",),
    "sigmoid": ("d * y * sigmoid(-a)",),
    "sin": ("d * cos(a)",),
    "sinh": ("d * cosh(a)",),
    "sinpi": ("d * pi * cospi(a)",),
    "softplus": ("d * sigmoid(a)",),
    "sqrt": ("d / (2 * y)",),
    "sub": ("d", "-d"),
    "tan": ("d / cos(a) ** 2",),
    "tanh": ("d * (1 - y * y)",),
    "xlogy": ("d * log(b)", "d * a / b"),
    "zeta": (_UNKNOWN, "-d * a * zeta(a + 1, b)"),
}
# The others: each argument's cotangent, from the cotangent d of y. A reduction's is for each term.
_COTANGENTS: dict[str, tuple[str | None, ...]] = {
    "abs": ("d * sign(a)",),
    "cast": ("d",),
    "complex": ("real(d)", "imag(d)"),
    "conj": ("conj(d)",),
    "imag": ("complex(0, d)",),
    "real": ("d",),
    "sign": ("0 if a == 0 else (d - y * real(conj(y) * d)) / abs(a)",),
    "Sum.total": ("d",),
    "Amax.total": ("d / sum(a == y) if a == y else 0",),
    "Moments.mean": ("d / b", None),
    "Moments.m2": ("2 * d * (a - mean)", None),
    "NanMoments.mean": ("0 if isnan(a) else d / count",),
    "NanMoments.m2": ("0 if isnan(a) else 2 * d * (a - mean)",),
    "SumExp.total": ("d * exp_approx(a - peak)",),
}
_ALIKE = {
    "Amin.total": "Amax.total",
    "exp_approx": "exp",
    "fmin": "fmax",
    "normal_cdf_approx": "normal_cdf",
    "rounded_product": "mul",
    "SaturatingSumExp.peak": "SumExp.peak",
    "SaturatingSumExp.total": "SumExp.total",
    "sigmoid_approx": "sigmoid",
    "tanh_approx": "tanh",
    "uniform_pow": "pow",
}
# A bad position makes the whole row NaN.
_PICKED = "known = 0 <= at < end; d if known else nan, position == at or not known"
STEPS = "ceil", "floor", "floor_divide", "rint", "trunc", "trunc_divide"
# What a shift by the peak leaves unchanged has no derivative through the peak.
_FLAT = *STEPS, "SumExp.peak", "NanMoments.count"

# A cotangent and where it counts. A branch that is not taken then adds nothing, not even NaN.
_Share = tuple[Node, Node]


def _name(x: Node) -> str:
    name = f"{x.value[0]}.{REDUCERS[x.value[0]].fields[x.value[1]]}" if x.op == "reduce" else x.op
    return _ALIKE.get(name, name)


def _is_flat(x: Node) -> bool:
    return _name(x) in _FLAT or not x.dtype.inexact or (x.op == "sign" and x.dtype.kind == "float")


def _masked(share: _Share) -> Node:
    return nodes.where(share[1], share[0], nodes.constant(0, share[0].dtype))


def _added(shares: Sequence[_Share]) -> _Share:
    masks = [*dict.fromkeys(mask for _, mask in shares)]
    mask = TRUE if TRUE in masks else reduce(lambda a, b: nodes.apply("or", bool_, a, b), masks)
    terms = [share[0] if share[1] is mask else _masked(share) for share in shares]
    return reduce(lambda a, b: nodes.apply("add", a.dtype, a, b), terms), mask


def _through(y: Node, k: int, share: _Share) -> _Share | None:
    """What argument k of y gets."""
    (d, mask), name, dtype = share, _name(y), y.args[k].dtype.wide
    if name == "where":
        test = y.args[0] if k == 1 else nodes.apply("not", bool_, y.args[0])
        return d, nodes.apply("and", bool_, mask, test)
    if name == "pick":
        scope = {"d": d, "position": POSITION, "at": y.args[1], "end": y.args[3]}
        d, here = Reader(scope, d.dtype).results(_PICKED)
        return d, nodes.apply("and", bool_, mask, here)
    rule = _TANGENTS.get(name) or _COTANGENTS.get(name)
    if (text := rule[k] if rule else _UNKNOWN) == _UNKNOWN:
        raise UnsupportedError(f"the function {name} has no derivative")
    if not text:
        return None

    def conj(x: Node) -> Node:
        return nodes.apply("conj", x.dtype, x) if name in _TANGENTS else x

    scope = {"y": y, "d": conj(d), "row_length": TRUE, **dict(zip("abc", y.args))}
    if y.op == "reduce":
        reducer = REDUCERS[y.value[0]]
        scope.update(zip(reducer.fields, reduction(reducer, *y.args)))
    return nodes.cast(conj(*Reader(scope, y.dtype.wide).results(text)), dtype), mask


def gradients(
    results: Sequence[Node],
    cotangents: Sequence[Node | None],
    sources: Sequence[Node],
    is_uniform: Callable[[int], bool],
) -> list[Node | None]:
    """The cotangent of each source, or None for zero.

    That of a node which is the same all along the row is summed along it. `is_uniform` says which
    operands are, and is false for all if there is no row.
    """
    order, moving = nodes.ordered(results), set(sources)
    for x in order:
        if not moving.isdisjoint(x.args) and not _is_flat(x):
            moving.add(x)
    uniform = nodes.uniform([*results, *filter(None, cotangents)], is_uniform)
    shares: dict[tuple[Node, bool], list[_Share]] = defaultdict(list)  # and whether to sum them

    for x, d in zip(results, cotangents):
        if d and x in moving:
            shares[x, x in uniform and d not in uniform].append((nodes.cast(d, x.dtype.wide), TRUE))
    found: dict[Node, Node] = {}
    for y in reversed(order):
        arrived = shares.pop((y, False), [])
        if spread := shares.pop((y, True), []):
            arrived.append((nodes.row_sum(_masked(_added(spread))), TRUE))
        if not arrived:
            continue
        share = _added(arrived)
        if not y.args:
            found[y] = _masked(share)
        for k, x in enumerate(y.args):
            if x in moving and (passed := _through(y, k, share)):
                each = y.op in ("reduce", "pick") or y not in uniform
                shares[x, x in uniform and each].append(passed)
    return [found.get(source) for source in sources]
