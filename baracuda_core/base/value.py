"""Tensors as gradients, composites and planners see them, and the ops namespace that they use."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, Self

from baracuda_core.base import geometry
from baracuda_core.base.dtypes import DType
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec


class Ops(Protocol):
    """Every op of the registry, on Values. Whoever hands it over decides what a call does: run in
    a framework, be traced, or add steps to a plan."""

    def __getattr__(self, name: str) -> Callable[..., Any]: ...

    def map(self, formula: str, dtype: DType | Sequence[DType], /, **operands: Any) -> Any:
        """One fused elementwise kernel. Several dtypes ask for as many results."""

    def along(
        self, formula: str, dims: Sequence[int], dtype: DType | Sequence[DType], /, **operands: Any
    ) -> Any:
        """A row program. A result that is the same along `dims` has length 1 on them."""


class Counted(NamedTuple):
    """A size that depends on the data, from work that also gives the op's results. They are made
    with `part(vector, start)`, a view of that many elements."""

    size: "Value"
    results: Callable[[Callable[["Value", int], "Value"]], Sequence["Value | None"]]


class Value(Spec):
    """A Spec with operators, which call `ops`. `data` is the tensor that it stands for."""

    __slots__ = ("data", "ops")
    data: Any
    ops: Ops

    def _call(self, name: str, *args: Any) -> Self:
        result: Self = getattr(self.ops, name)(*args)
        return result

    def __add__(self, other: Any) -> Self:
        return self._call("add", self, other)

    def __sub__(self, other: Any) -> Self:
        return self._call("sub", self, other)

    def __rsub__(self, other: Any) -> Self:
        return self._call("sub", other, self)

    def __mul__(self, other: Any) -> Self:
        return self._call("mul", self, other)

    def __truediv__(self, other: Any) -> Self:
        return self._call("div", self, other)

    def __rtruediv__(self, other: Any) -> Self:
        return self._call("div", other, self)

    def __neg__(self) -> Self:
        return self._call("mul", self, -1)

    def __matmul__(self, other: "Value") -> Self:
        return self._call("matmul", self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def to(self, dtype: DType) -> Self:
        return self if dtype is self.dtype else self._call("astype", self, dtype)

    def conj(self) -> Self:
        return self._call("conj_physical", self) if self.dtype.kind == "complex" else self

    def reshape(self, *shape: int) -> Self:
        same = len(shape) == self.ndim and shape == self.shape
        return self if same else self._call("reshape", self, shape)

    def broadcast_to(self, shape: Shape) -> Self:
        return self._call("broadcast_to", self, shape)

    def permute(self, *dims: int) -> Self:
        return self if dims == tuple(range(self.ndim)) else self._call("permute", self, dims)

    def narrow(self, dim: int, start: int, length: int) -> Self:
        return self._call("narrow", self, dim, start, length)

    def movedim(self, source: int, destination: int) -> Self:
        order = list(range(self.ndim))
        if order:
            order.insert(destination % self.ndim, order.pop(source))
        return self.permute(*order)

    def unsqueeze(self, dim: int) -> Self:
        dim %= self.ndim + 1
        return self.reshape(*self.shape[:dim], 1, *self.shape[dim:])

    def squeeze(self, dim: int) -> Self:
        return self.reshape(*geometry.replaced(self.shape, dim % self.ndim))

    @property
    def mT(self) -> Self:
        return self.movedim(-1, -2)

    @property
    def mH(self) -> Self:
        return self.conj().mT

    def sum_to(self, shape: Shape) -> Self:
        """Undoes a broadcast."""
        extra = self.ndim - len(shape)
        dims = [d for d in range(self.ndim) if d < extra or shape[d - extra] != self.shape[d]]
        if not dims:
            return self
        terms = self.to(self.dtype.wide) if self.dtype.itemsize == 1 else self  # FP8 has no sum
        return self._call("sum", terms, dims, True).reshape(*shape)
