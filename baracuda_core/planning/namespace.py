"""The common part of the ops namespaces that gradients, composites and planners are handed."""

from collections.abc import Callable, Sequence
from typing import Any

from baracuda_core import catalog
from baracuda_core.base.dtypes import DType
from baracuda_core.base.trees import leaves as leaves
from baracuda_core.base.trees import map_leaves as map_leaves
from baracuda_core.catalog.op import Op, Saved
from baracuda_core.families.map.applied import mapped


class Namespace:
    def apply(self, op: Op, values: Sequence[Any], saved: Saved, out: Any = None) -> list[Any]:
        """One entry for each of `op.results`. Saved ones may be None unless asked for."""
        raise NotImplementedError

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        op = catalog.find(name)

        def call(*args: Any, out: Any = None, **kwargs: Any) -> Any:
            return op.public(self.apply(op, op.arguments(*args, **kwargs), False, out))

        return call

    def map(self, formula: str, dtype: DType | Sequence[DType], /, **operands: Any) -> Any:
        return self.along(formula, (), dtype, **operands)

    def along(
        self, formula: str, dims: Sequence[int], dtype: DType | Sequence[DType], /, **operands: Any
    ) -> Any:
        if isinstance(dtype, DType):
            return mapped(self, formula, dims, [dtype], operands)[0]
        return (*mapped(self, formula, dims, dtype, operands),)
