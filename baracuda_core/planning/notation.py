"""Calls as people write them and as the log prints them: `softmax(bf16[32,4096], dim=-1)`.

A tensor's layout follows it where it is unusual: `f32[8,4](strides=(1, 8), align=4)`.
"""

import ast
import re
from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

from baracuda_core.base import dtypes, syntax
from baracuda_core.base.errors import ArgumentValueError
from baracuda_core.base.spec import VECTOR_BYTES, Number, Spec
from baracuda_core.planning import call_text

_NUMBERS = {"bool": "True", "int": "1", "float": "1.0", "complex": "1j"}
_MOST_AXES = 32


class Target(Spec):
    """A tensor for `out=`: `same` lists the inputs that it is, or is None if it overlaps any."""

    __slots__ = ("same",)
    same: Sequence[int] | None


def write(value: Any, same: Any = ()) -> str:
    if isinstance(value, Spec):
        layout = [f"strides={value.strides}"] * (not value.is_contiguous)
        layout += [f"align={value.align}"] * (value.align != VECTOR_BYTES)
        layout += ["weak=True"] * value.weak
        layout += [f"same={same and list(same)}"] * (same is None or len(same) > 0)
        text = f"{value.dtype.ctype}[{','.join(map(str, value.shape))}]"
        return f"{text}({', '.join(layout)})" if layout else text
    if isinstance(value, Number):
        return _NUMBERS[value.dtype.kind]
    if type(value) is list:
        return f"[{', '.join(map(write, value))}]"
    return call_text.write(value)


def write_call(name: str, arguments: Mapping[str, Any], *more: str) -> str:
    return f"{name}({', '.join([*(f'{n}={write(v)}' for n, v in arguments.items()), *more])})"


def _tensor(node: ast.expr, device: str, layout: Mapping[str, Any]) -> Spec:
    if not isinstance(node, ast.Subscript) or not isinstance(node.value, ast.Name):
        raise ValueError
    shape = ast.literal_eval(node.slice)
    shape = shape if isinstance(shape, tuple) else (shape,)
    strides, align = layout.get("strides"), layout.get("align", VECTOR_BYTES)
    whole = all(type(n) is int for n in (*shape, *(strides or ())))
    known = layout.keys() <= {"strides", "align", "weak", "same"} and align in (1, 2, 4, 8, 16)
    if not whole or not known or min(shape, default=0) < 0:
        raise ValueError
    if len(shape) > _MOST_AXES or prod(max(size, 1) for size in shape) >= 2**63:
        raise SyntaxError(f"a tensor has up to {_MOST_AXES} axes, and fewer than 2**63 elements")
    if any(abs(stride) >= 2**63 for stride in strides or ()):
        raise SyntaxError("a stride must fit in 64 bits")
    spec = Target(shape, dtypes.as_dtype(node.value.id), strides, device)
    spec.align, spec.weak, spec.same = align, bool(layout.get("weak")), layout.get("same", ())
    return spec


def _value(node: ast.expr, device: str) -> Any:
    match node:
        case ast.Subscript():
            return _tensor(node, device, {})
        case ast.Call(ast.Name("complex"), parts):
            return complex(*(_value(part, device) for part in parts))
        case ast.Call(tensor, [], layout):
            return _tensor(tensor, device, {str(k.arg): ast.literal_eval(k.value) for k in layout})
        case ast.List(items):
            return [_value(item, device) for item in items]
        case ast.Tuple(items):
            return tuple(_value(item, device) for item in items)
        case ast.Name(name):
            return float(name) if name in ("inf", "nan") else name
        case ast.UnaryOp(ast.USub(), operand):
            return -_value(operand, device)
    return ast.literal_eval(node)


def _parsed(text: str) -> ast.expr:
    return syntax.expression(re.sub(r"(?<=\w)\[\]", "[()]", text.strip()))


def _unreadable(text: str, error: Exception, advice: str) -> ArgumentValueError:
    reason = f" ({error.msg})" if isinstance(error, SyntaxError) and error.lineno is None else ""
    return ArgumentValueError(f"cannot read {syntax.quoted(text)}{reason}; write {advice}")


def read(text: str, device: str) -> Any:
    try:
        return _value(_parsed(text), device)
    except (SyntaxError, ValueError, TypeError, OverflowError) as error:
        raise _unreadable(text, error, "a tensor as 'bf16[32,4096]'") from None


def read_call(text: str, device: str) -> tuple[str, list[Any], dict[str, Any]]:
    try:
        call = _parsed(text)
        if not isinstance(call, ast.Call):
            raise ValueError
        keywords = {str(keyword.arg): _value(keyword.value, device) for keyword in call.keywords}
        return ast.unparse(call.func), [_value(node, device) for node in call.args], keywords
    except (SyntaxError, ValueError, TypeError, OverflowError) as error:
        raise _unreadable(text, error, "a call as 'softmax(bf16[32,4096], dim=-1)'") from None
