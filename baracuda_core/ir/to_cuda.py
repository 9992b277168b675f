"""A formula as the body of a C++ function."""

import ast
import math
from collections.abc import Sequence

from baracuda_core.base.dtypes import BY_NAME, DType, float64
from baracuda_core.base.errors import RegistryError
from baracuda_core.ir.functions import COMPLEX_HEADER, lookup
from baracuda_core.ir.parse import Formula

_SYMBOLS: dict[type[ast.AST], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.USub: "-",
    ast.UAdd: "+",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
    ast.LShift: "<<",
    ast.RShift: ">>",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.And: "&&",
    ast.Or: "||",
    ast.Not: "!",
    ast.Invert: "~",
}


def function(name: str, formula: Formula, parameters: Sequence[str], compute: DType) -> str:
    """`static auto name(...)`, which returns a tuple. Parameters are bound to `variable(name)`."""
    real = "f64" if compute.real is float64 else "f32"
    # A name may be assigned more than once, so each assignment gets a variable of its own.
    variables = {known: variable(known) for known in formula.names}

    def emit(node: ast.expr) -> str:
        match node:
            case ast.Constant(bool(value)):
                return str(value).lower()
            case ast.Constant(int(value)):
                return str(value) if abs(value) < 2**31 else f"{value}{'u' * (value >= 2**63)}ll"
            case ast.Constant(float(value)) if math.isfinite(value):
                return f"{real}({value!r})"
            case ast.Constant(float(value)):
                bits = "0x7fc00000" if math.isnan(value) else "0x7f800000"
                return f"{real}({'-' if value < 0 else ''}bit_cast<f32>({bits}))"
            case ast.Constant(complex() as value):
                return f"Complex<{real}>({value.real!r}, {value.imag!r})"
            case ast.Name(known):
                return variables[known]
            case ast.UnaryOp(op, operand):
                return f"({_SYMBOLS[type(op)]}{emit(operand)})"
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return f"({emit(left)} {_SYMBOLS[type(op)]} {emit(right)})"
            case ast.BoolOp(op, values):
                return (
                    "(" + f" {_SYMBOLS[type(op)]} ".join(f"bool({emit(v)})" for v in values) + ")"
                )
            case ast.IfExp(test, body, orelse):
                return f"({emit(test)} ? {emit(body)} : {emit(orelse)})"
            case ast.Call(ast.Name(called), [value]) if called == "cast" or called in BY_NAME:
                return f"convert<{BY_NAME.get(called, compute).ctype}>({emit(value)})"
            case ast.Call(ast.Name(called), arguments):
                return f"bc::{called}({', '.join(map(emit, arguments))})"
            case ast.Subscript(value, index):
                return f"{emit(value)}[{emit(index)}]"
        raise RegistryError(f"a formula cannot hold {ast.unparse(node)!r}")

    lines = []
    for number, (assigned, value) in enumerate(formula.assignments):
        lines.append(f"    auto {assigned}_{number} = {emit(value)};\n")
        variables[assigned] = f"{assigned}_{number}"
    lines.append(f"    return tuple({', '.join(map(emit, formula.results))});\n")
    return f"  static BC_INLINE auto {name}({', '.join(parameters)}) {{\n{''.join(lines)}  }}\n"


def includes(*formulas: Formula) -> str:
    called = {name for formula in formulas for name in formula.functions} - {"cast", *BY_NAME}
    headers = {lookup(name)[0] for name in called}
    if called and any(formula.kind == "complex" for formula in formulas):
        headers.add(COMPLEX_HEADER)
    return "".join(f"#include <{header}>\n" for header in sorted(headers))


def variable(name: str) -> str:
    """The underscore keeps an operand's name clear of C++'s keywords and of our functions."""
    return f"{name}_"
