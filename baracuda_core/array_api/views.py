"""Views that stay views, whatever the strides."""

from typing import Any

from baracuda_core import _native, catalog
from baracuda_core.api.core_front import CORE
from baracuda_core.api.transfer import is_reversed
from baracuda_core.array_api.promotion import Array, internal
from baracuda_core.base.spec import View
from baracuda_core.base.trees import leaves, map_leaves
from baracuda_core.planning.inference import infer


def viewed(name: str, x: Array, *args: Any) -> Any:
    """A view op's result. The op itself would copy `x[::-1]`, and a write to that would be lost."""
    if isinstance(x, _native.Array) and is_reversed(x):
        op = catalog.find(name)
        assert op.infer
        views = op.infer(infer(op, op.arguments(x, *args), CORE.spec).scope())
        if all(isinstance(view, View) for view in leaves(views)):
            return map_leaves(lambda view: CORE.view(x, view), views)
    return internal(name)(x, *args)
