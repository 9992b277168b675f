"""An op's parameters: their types, and how a value of each is checked and normalised."""

import ast
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from baracuda_core.base import syntax
from baracuda_core.base.dtypes import as_dtype
from baracuda_core.base.errors import ArgumentTypeError, RegistryError
from baracuda_core.base.spec import Number, as_device
from baracuda_core.ir.closure import Closure

_AXES = {"dim", "dims", "dimension", "axis", "axes", *(f"dim{digit}" for digit in range(10))}

# How a value enters a plan's key. The order is shared with native/call.h.
STATIC, RUNTIME, MIXED = range(3)
_NO = object()
_NUMBERS = (bool, int, float, complex, np.generic)
_PLAIN = (*_NUMBERS, Number, str, tuple, list, type(None))

# Type in a signature -> how it is written in a stub, and in an error.
TYPES = {
    "Tensor": ("{tensor}", "a tensor"),
    "Tensors": ("Sequence[{tensor}]", "a list of tensors"),
    "Weight": ("{tensor} | QuantTensor", "a tensor or a QuantTensor"),
    "Operand": ("{tensor} | complex", "a tensor or a number"),
    "Operands": ("Sequence[{tensor} | complex]", "a list of tensors or numbers"),
    "Scalar": ("{tensor} | complex", "a number or a 0-d tensor"),
    "Generator": ("Any", "a bc.Generator"),
    "Function": ("Callable[..., Any]", "a function"),
    "None": ("None", "None"),
    "bool": ("bool", "a bool"),
    "int": ("int", "an int"),
    "float": ("float", "a number"),
    "str": ("str", "a string"),
    "ints": ("int | Sequence[int]", "an int or a list of ints"),
    "floats": ("float | Sequence[float]", "a number or a list of numbers"),
    "dtype": ("Any", "a dtype"),
    "device": ("Any", "a device"),
    "Any": ("Any", "a plain value"),
}
_DYNAMIC = {"Tensor", "Tensors", "Weight", "Operand", "Operands", "Scalar", "Generator"}
_ITEMS: dict[tuple[str, ...], str] = {("Tensors",): "Tensor", ("ints",): "int"}  # of *args


def is_tensor(value: Any) -> bool:
    """For a parameter that takes tensors: whatever is nothing else is read as one."""
    return not isinstance(value, _PLAIN) and not is_symbolic(value)


def is_symbolic(value: Any) -> bool:
    return type(value).__name__ in ("SymInt", "SymFloat", "SymBool", "_DimExpr")


def _int(value: Any) -> Any:
    if isinstance(value, int | np.integer):
        return operator.index(value)
    return value if is_symbolic(value) else _NO


def _float(value: Any) -> Any:
    real = isinstance(value, int | float | np.integer | np.floating) or is_symbolic(value)
    return float(value) if real else _NO


def _each(convert: Callable[[Any], Any], value: Any) -> Any:
    items = tuple(map(convert, value if isinstance(value, tuple | list) else [value]))
    return _NO if any(item is _NO for item in items) else items


def _plain(value: Any) -> Any:
    return tuple(map(_plain, value)) if isinstance(value, tuple | list) else value


_STATIC_TYPES: dict[str, Callable[[Any], Any]] = {
    "None": lambda value: None if value is None else _NO,
    "bool": lambda value: bool(value) if isinstance(value, int | np.bool_) else _NO,
    "int": _int,
    "float": _float,
    "str": lambda value: value if isinstance(value, str) else _NO,
    "ints": lambda value: _each(_int, value),
    "floats": lambda value: _each(_float, value),
    "dtype": lambda value: _NO if value is None else as_dtype(value),
    "device": lambda value: _NO if value is None else as_device(value),
    "Function": lambda value: value if callable(value) or type(value) is Closure else _NO,
    "Any": _plain,
}


class Leaves(NamedTuple):
    """What binding makes of each tensor and runtime number, in the order that it meets them."""

    tensor: Callable[[Any], Any]
    number: Callable[[Any], Any]


def constant(value: Any) -> Number:
    if is_symbolic(value):
        value = 0.0 if type(value).__name__ == "SymFloat" else 0  # only its type is of use
    return Number.of(value)


class Parameter(NamedTuple):
    name: str
    types: tuple[str, ...]
    default: str | None  # as source text
    keyword_only: bool
    keying: int
    variadic: bool = False  # its tensors or ints may come in a list, or one by one

    @property
    def numbers_axes(self) -> bool:
        return self.name in _AXES

    def bind(self, value: Any, leaves: Leaves) -> Any:
        for kind in self.types:
            try:
                bound = self._bind_as(kind, value, leaves)
            except ArgumentTypeError as error:
                raise ArgumentTypeError(f"'{self.name}': {error}") from None
            if bound is not _NO:
                return bound
        expected = " or ".join(TYPES[kind][1] for kind in self.types)
        found = repr(value) if isinstance(value, _PLAIN) else f"a {type(value).__name__}"
        raise ArgumentTypeError(f"'{self.name}' must be {expected}, not {found[:60]}")

    def _bind_as(self, kind: str, value: Any, leaves: Leaves) -> Any:
        if kind == "bool" and type(value) is int and not {"int", "ints"}.isdisjoint(self.types):
            return _NO
        if kind not in _DYNAMIC:
            return _STATIC_TYPES[kind](value)
        if kind in ("Tensors", "Operands"):
            if not isinstance(value, tuple | list):
                return _NO
            items = [self._bind_as(kind[:-1], item, leaves) for item in value]
            return _NO if any(item is _NO for item in items) else items
        if kind == "Weight" and isinstance(value, tuple | list):  # as `prologue` unpacks it
            is_described = len(value) > 1 and isinstance(value[0], str)
            tensors: Any = self._bind_as("Tensors", value[1:], leaves) if is_described else _NO
            return _NO if tensors is _NO else [value[0], *tensors]
        if is_tensor(value):
            tensor = leaves.tensor(value)
            return _NO if kind == "Scalar" and tensor.shape else tensor
        is_number = isinstance(value, (*_NUMBERS, Number)) or is_symbolic(value)
        return leaves.number(value) if is_number and kind in ("Operand", "Scalar") else _NO


def parse(text: str) -> tuple[Parameter, ...]:
    """`text` is what stands between the parentheses of a Python function."""
    try:
        definition = syntax.statements(f"def f({text}): ...")[0]
    except SyntaxError as error:
        raise RegistryError(f"signature: {error.msg}") from None
    assert isinstance(definition, ast.FunctionDef)
    given = definition.args
    rest = [_parameter(given.vararg, None, False)._replace(variadic=True)] if given.vararg else []
    if given.kwarg or given.posonlyargs or any(p.types not in _ITEMS for p in rest):
        raise RegistryError("signature: *args must be Tensors or ints; use no **kwargs and no '/'")
    defaults = [None] * (len(given.args) - len(given.defaults)) + given.defaults
    return (
        *(_parameter(*pair, False) for pair in zip(given.args, defaults)),
        *rest,
        *(_parameter(*pair, True) for pair in zip(given.kwonlyargs, given.kw_defaults)),
    )


def _parameter(node: ast.arg, default: ast.expr | None, keyword_only: bool) -> Parameter:
    types = ast.unparse(node.annotation).split(" | ") if node.annotation else ["no type"]
    if unknown := [kind for kind in types if kind not in TYPES]:
        raise RegistryError(f"signature: {node.arg} has {unknown[0]}; use {', '.join(TYPES)}")
    if node.arg in ("out", "prefer"):
        raise RegistryError(f"signature: every op gets {node.arg}=, so it cannot be declared")
    try:
        if default and ast.literal_eval(default) is None and "None" not in types:
            types.insert(0, "None")
    except ValueError:
        raise RegistryError(f"signature: the default of {node.arg} must be a literal") from None
    static = set(types) - _DYNAMIC - {"None"}
    is_mixed = static or "Weight" in types
    keying = STATIC if _DYNAMIC.isdisjoint(types) else MIXED if is_mixed else RUNTIME
    if keying == MIXED and set(types) & {"Operand", "Operands", "Scalar"}:
        raise RegistryError(f"signature: {node.arg} cannot be both a runtime and a static number")
    text = ast.unparse(default) if default else None
    return Parameter(node.arg, tuple(types), text, keyword_only, keying)


def declaration(parameters: tuple[Parameter, ...], annotate: Callable[[Parameter], str]) -> str:
    """The parameters as Python source."""

    def declared(parameter: Parameter) -> str:
        annotation = annotate(parameter)
        text = f"{parameter.name}: {annotation}" if annotation else parameter.name
        equals = " = " if annotation else "="
        return text if parameter.default is None else f"{text}{equals}{parameter.default}"

    parts: list[str] = []
    for parameter in parameters:
        if parameter.keyword_only and not any(part.startswith("*") for part in parts):
            parts.append("*")
        if parameter.variadic:
            item = _ITEMS[parameter.types]
            first = parameter.types if item == "int" else (*parameter.types, item)
            parts.append(declared(parameter._replace(types=first)))
            parameter = parameter._replace(name="*more", types=(item,))
        parts.append(declared(parameter))
    return ", ".join(parts)


def prologue(parameters: tuple[Parameter, ...]) -> list[str]:
    """The first lines of a function so declared: they gather a variadic parameter's items, and
    unpack each QuantTensor into a description and its tensors."""
    names = [parameter.name for parameter in parameters if parameter.variadic]
    weights = [parameter.name for parameter in parameters if "Weight" in parameter.types]
    return [
        *(f"if more or not isinstance({n}, (list, tuple)): {n} = ({n}, *more)" for n in names),
        *(f"if hasattr({n}, '_unpacked'): {n} = {n}._unpacked()" for n in weights),
    ]
