"""The gradient of a formula, as a formula.

Tangents go forward, so that a branch that is not taken adds nothing, not even NaN. A complex
operand moves in two directions, since conj, real and abs are not holomorphic.
"""

import ast
from collections.abc import Sequence
from functools import lru_cache

from baracuda_core.base.dtypes import BY_NAME
from baracuda_core.base.errors import UnsupportedError
from baracuda_core.ir.parse import Statics, parse

# A function's tangent is the sum of these terms, one for each of its arguments {0}, {1} and {2}.
# {d} is that argument's tangent, and {y} the function's value.
_TERMS: dict[str, tuple[str | None, ...]] = {
    "abs": ("real(conj(sign({0})) * {d})",),
    "acos": ("-{d} * rsqrt(1 - {0} * {0})",),
    "acosh": ("{d} * rsqrt({0} - 1) * rsqrt({0} + 1)",),
    "add_to_odd": ("{d}", "{d}"),
    "asin": ("{d} * rsqrt(1 - {0} * {0})",),
    "asinh": ("{d} * rsqrt(1 + {0} * {0})",),
    "atan": ("{d} / (1 + {0} * {0})",),
    "atan2": ("{d} * {1} / ({0} * {0} + {1} * {1})", "-{d} * {0} / ({0} * {0} + {1} * {1})"),
    "atanh": ("{d} / (1 - {0} * {0})",),
    "cbrt": ("{d} / (3 * {y} * {y})",),
    "complex": ("complex(real({d}), 0.0)", "complex(0.0, real({d}))"),
    "conj": ("conj({d})",),
    "copysign": ("{d} * sign({0}) * copysign(1.0, {1})", None),
    "cos": ("-{d} * sin({0})",),
    "cosh": ("{d} * sinh({0})",),
    "digamma": ("{d} * trigamma({0})",),
    "erf": ("{d} * exp(-{0} * {0}) * 1.1283791670955126",),
    "erfc": ("-{d} * exp(-{0} * {0}) * 1.1283791670955126",),
    "erfinv": ("{d} * exp({y} * {y}) * 0.886226925452758",),
    "exp": ("{d} * {y}",),
    "exp2": ("{d} * {y} * 0.6931471805599453",),
    "expm1": ("{d} * exp({0})",),
    "fma": ("{d} * {1}", "{d} * {0}", "{d}"),
    "fmax": ("{d} if {y} == {0} else 0", "0 if {y} == {0} else {d}"),
    "fmod": ("{d}", "-{d} * trunc({0} / {1})"),
    "hypot": ("{d} * {0} / {y}", "{d} * {1} / {y}"),
    "imag": ("imag({d})",),
    "integer_pow": ("0 if {1} == 0 else {d} * {1} * integer_pow({0}, {1} - 1)", None),
    "ldexp": ("ldexp({d}, {1})", "{d} * {y} * 0.6931471805599453"),
    "lgamma": ("{d} * digamma({0})",),
    "log": ("{d} / {0}",),
    "log10": ("{d} / ({0} * 2.302585092994046)",),
    "log1p": ("{d} / (1 + {0})",),
    "log2": ("{d} / ({0} * 0.6931471805599453)",),
    "logaddexp": ("{d} * exp({0} - {y})", "{d} * exp({1} - {y})"),
    "maximum": (
        "0 if {0} < {1} else 0.5 * {d} if {0} == {1} else {d}",
        "0 if {0} > {1} else 0.5 * {d} if {0} == {1} else {d}",
    ),
    "minimum": (
        "0 if {0} > {1} else 0.5 * {d} if {0} == {1} else {d}",
        "0 if {0} < {1} else 0.5 * {d} if {0} == {1} else {d}",
    ),
    "normal_cdf": ("{d} * exp(-0.5 * {0} * {0}) * 0.3989422804014327",),
    "pow": (
        "0 if {1} == 0 else {d} * {1} * pow({0}, {1} - 1)",
        "0 if {y} == 0 else {d} * {y} * log({0})",
    ),
    "real": ("real({d})",),
    "remainder": ("{d}", "-{d} * floor_divide({0}, {1})"),
    "round_to_f32": ("{d}",),
    "rsqrt": ("-0.5 * {d} * {y} * {y} * {y}",),
    "sigmoid": ("{d} * {y} * sigmoid(-{0})",),
    "sign": ("0 if {0} == 0 else ({d} - {y} * real(conj({y}) * {d})) / abs({0})",),
    "sin": ("{d} * cos({0})",),
    "sinh": ("{d} * cosh({0})",),
    "softplus": ("{d} * sigmoid({0})",),
    "sqrt": ("{d} / (2 * {y})",),
    "tan": ("{d} * (1 + {y} * {y})",),
    "tanh": ("{d} * (1 - {y} * {y})",),
    "trigamma": ("{d} * tetragamma({0})",),
    "xlogy": ("{d} * log({1})", "{d} * {0} / {1}"),
}
_ALIKE = {
    "exp_approx": "exp",
    "fmin": "fmax",
    "normal_cdf_approx": "normal_cdf",
    "sigmoid_approx": "sigmoid",
    "uniform_pow": "pow",
}
_STEPS = (
    *("ceil", "floor", "floor_divide", "rint", "trunc", "trunc_divide"),
    *("isfinite", "isinf", "isnan", "signbit"),
)
_OPERATORS = {
    ast.Add: ("{d}", "{d}"),
    ast.Sub: ("{d}", "-{d}"),
    ast.Mult: ("{d} * {1}", "{0} * {d}"),
    ast.Div: ("{d} / {1}", "-{d} * {y} / {1}"),
}


def _text(node: ast.expr) -> str:
    return f"({ast.unparse(node)})"


def _tangent(node: ast.expr, moving: dict[str, str], is_complex: bool) -> str | None:
    """None stands for zero."""

    def chained(terms: Sequence[str | None], arguments: Sequence[ast.expr]) -> str | None:
        texts = [_text(argument) for argument in arguments]
        found = [
            f"({term.format(*texts, d=d, y=_text(node))})"
            for term, argument in zip(terms, arguments)
            if term and (d := _tangent(argument, moving, is_complex))
        ]
        return f"({' + '.join(found)})" if found else None

    match node:
        case ast.Name(name):
            return moving.get(name)
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return chained(["-{d}" if isinstance(sign, ast.USub) else "{d}"], [operand])
        case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
            return chained(_OPERATORS[type(operator)], [left, right])
        case ast.IfExp(test, body, orelse):
            a, b = (_tangent(branch, moving, is_complex) for branch in (body, orelse))
            return f"({a or 0} if {_text(test)} else {b or 0})" if a or b else None
        case ast.Call(ast.Name(name), arguments):
            if name == "cast" or name in BY_NAME:
                return chained(["{d}"] * (name == "cast" or BY_NAME[name].inexact), arguments)
            if name in _STEPS or (name == "sign" and not is_complex):
                return None
            if terms := _TERMS.get(_ALIKE.get(name, name)):
                return chained(terms, arguments)
            if chained(["{d}"] * len(arguments), arguments):
                raise UnsupportedError(f"the function {name} has no derivative")
    return None


@lru_cache(maxsize=4096)
def gradient_formula(
    text: str,
    statics: Statics,
    operands: tuple[str, ...],
    wanted: tuple[tuple[str, bool], ...],
    grads: tuple[tuple[str, ...], ...],
) -> tuple[str, tuple[bool, ...]]:
    """A formula for the gradients that are not zero, and which of `wanted` those are.

    `wanted` names operands, and says which are complex. `grads` names each result's cotangent: by
    nothing, whole, or by its real and imaginary parts where the formula itself is real.
    """
    formula = parse(text, statics, operands)
    is_complex = formula.kind == "complex"
    seeds = [
        (name, seed)
        for name, both in wanted
        for seed in ("cast(1)", "cast(1j)")[: 1 + (both and is_complex)]
    ]
    directions = [{name: seed} for name, seed in seeds]
    lines = []
    for number, (name, value) in enumerate(formula.assignments):
        for k, moving in enumerate(directions):
            tangent = _tangent(value, moving, is_complex)
            moving.pop(name, None)
            if tangent:
                moving[name] = f"tangent{len(operands)}x{number}x{k}"
                lines.append(f"{moving[name]} = {tangent}")
        lines.append(f"{name} = {ast.unparse(value)}")

    def projected(parts: tuple[str, ...], tangent: str) -> str:
        if len(parts) == 2:
            return f"{parts[0]} * real({tangent}) + {parts[1]} * imag({tangent})"
        return f"real(conj({parts[0]}) * {tangent})" if is_complex else f"{parts[0]} * {tangent}"

    sums: dict[str, list[str]] = {name: [] for name, _ in wanted}
    for (name, _), moving in zip(seeds, directions):
        tangents = (_tangent(result, moving, is_complex) for result in formula.results)
        sums[name].append(" + ".join(projected(p, t) for p, t in zip(grads, tangents) if p and t))
    results = [f"complex({s[0]}, {s[1]})" if len(s) == 2 else s[0] for s in sums.values() if s[0]]
    lines.append("".join(f"({result}), " for result in results))
    return "\n".join(lines), tuple(bool(s[0]) for s in sums.values())
