"""Declared tensors, such as `T[..., n]`, and the sizes that a call gives their names."""

import ast
from collections.abc import Collection, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import ArgumentValueError, RegistryError
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.catalog import limits
from baracuda_core.catalog.expressions import checked_size, evaluate


class Pattern(NamedTuple):
    dtype: DType | None  # None for T
    batched: bool
    sizes: Sequence[ast.expr]
    text: str

    @classmethod
    def read(cls, node: ast.expr) -> "Pattern":
        match node:
            case ast.Subscript(ast.Name(name), index) if name == "T" or name in dtypes.BY_NAME:
                sizes = index.elts if isinstance(index, ast.Tuple) else [index]
                batched = bool(sizes) and ast.unparse(sizes[0]) == "..."
                return cls(dtypes.BY_NAME.get(name), batched, sizes[batched:], ast.unparse(node))
        raise RegistryError(
            f"{ast.unparse(node)!r} is no type; use int, float, bool, or a tensor such as "
            "T[..., n] or int64[n]"
        )

    @property
    def names(self) -> list[str]:
        """The sizes that an argument of this pattern settles."""
        own = [size.id for size in self.sizes if isinstance(size, ast.Name)]
        return ["batch"] * self.batched + own

    def check(self, known: Collection[str]) -> None:
        if self.batched and "batch" not in known:
            raise RegistryError(f"{self.text} has `...`, which no input has")
        if len(self.sizes) > limits.AXES:
            raise RegistryError(f"a tensor may have up to {limits.AXES} axes")
        for size in self.sizes:
            checked_size(size, known)


class Sizes(NamedTuple):
    leading: Shape  # what `...` stands for
    values: dict[str, Any]  # sizes and parameters by name

    def of(self, node: ast.expr) -> Any:
        try:
            return evaluate(node, self.values)
        except ZeroDivisionError:
            raise ArgumentValueError(f"{ast.unparse(node)} divides by zero") from None

    def shape(self, pattern: Pattern) -> Shape:
        return (*(self.leading if pattern.batched else ()), *map(self.of, pattern.sizes))


def matched(inputs: Mapping[str, Pattern], arguments: Mapping[str, Any]) -> Sizes:
    """Sizes may be symbolic."""
    values = {name: value for name, value in arguments.items() if name not in inputs}
    leading = None
    for name, pattern in inputs.items():
        tensor: Spec = arguments[name]
        extra = tensor.ndim - len(pattern.sizes)
        if extra < 0 or (extra and not pattern.batched):
            raise ArgumentValueError(f"'{name}' has shape {tensor.shape}, not {pattern.text}")
        if pattern.batched and leading is None:
            leading = tensor.shape[:extra]
        for size, length in zip(pattern.sizes, tensor.shape[extra:]):
            if isinstance(size, ast.Name):
                values.setdefault(size.id, length)
    sizes = Sizes(leading or (), {**values, "batch": prod(leading or ())})
    for name, pattern in inputs.items():
        if (shape := arguments[name].shape) != (wanted := sizes.shape(pattern)):
            raise ArgumentValueError(f"'{name}' has shape {shape}, but {pattern.text} is {wanted}")
    return sizes
