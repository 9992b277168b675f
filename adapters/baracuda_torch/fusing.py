"""`fuse` on PyTorch tensors.

Dynamo steps through a fused function as through any other, and so guards all that it reads and
lifts the tensors that it closes over. It only notes `_enter` and `_leave` around it. When its graph
is then run, to be traced or for real, `_enter` gives traced tensors, which the nodes between use.
"""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch
from torch._dynamo.utils import get_current_node

from baracuda_core import Preference, catalog
from baracuda_core.api.front import REDIRECTS, Front, Values
from baracuda_core.api.fuse import Fused, fuse_with
from baracuda_core.api.trace import Trace
from baracuda_core.api.traced import Traced, users_line
from baracuda_core.base.errors import ArgumentTypeError
from baracuda_core.base.trees import find_nested, leaves, map_nested
from baracuda_core.base.value import Value
from baracuda_core.catalog.op import Op
from baracuda_core.planning.flat import map_tree
from baracuda_torch.front import TORCH, general
from baracuda_torch.tensors import TORCH_DTYPES


class _Traced(Traced):
    __slots__ = ()
    numpy_like = False

    @property
    def dtype(self) -> Any:
        return TORCH_DTYPES[self.value.dtype]

    @property
    def device(self) -> Any:
        return torch.device(self.value.device)

    @property
    def size(self) -> Any:
        return lambda dim=None: self.shape if dim is None else self.shape[dim]

    def numel(self) -> int:
        return self.value.size

    def dim(self) -> int:
        return self.ndim

    def to(self, dtype: Any) -> Any:
        return super().to(dtype.dtype if isinstance(dtype, torch.Tensor) else dtype)

    def expand(self, *size: Any) -> Any:
        return self.broadcast_to(size[0] if isinstance(size[0], Sequence) else size)

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> Any:
        before, after = self.shape[:start_dim], self.shape[end_dim:][1:]
        return self.reshape(*before, prod(self.shape[len(before) : self.ndim - len(after)]), *after)

    def detach(self) -> Any:
        return self._call("stop_gradient", self)

    type_as, view = to, Traced.reshape

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        """One of PyTorch's functions stands for our op of its name, which has its parameters."""
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        x = next(x for x in leaves([args, [*kwargs.values()]]) if isinstance(x, Traced))
        if name == "__getitem__":
            return x.trace.traced(args[0])[args[1]]
        entry = catalog.find(name).entry if name in catalog.names() else None
        if not entry or not ("torch." in str(entry.reference) or entry.opinfo):
            raise ArgumentTypeError(f"{users_line()}: {name} cannot be fused; use Baracuda's ops")
        return x._call(name, *args, **kwargs)


class _Trace(Trace):
    traced_type = _Traced

    def __init__(
        self, front: Front, prefer: Preference | None, numbers: Sequence[Any] = ()
    ) -> None:
        super().__init__(front, prefer, numbers)
        self.records_gradients = torch.is_grad_enabled()

    def settled(self, op: Op, values: Values) -> Values:
        values = TORCH.settled(op, values, self.recorder)
        if torch.is_grad_enabled() or not self.records_gradients:
            return values

        def stopped(x: Any) -> Any:
            return self.recorder.stop_gradient(x) if isinstance(x, Value) and x.dtype.inexact else x

        return [
            x if n in op.entry.mutates else map_tree(stopped, x) for n, x in zip(op.names, values)
        ]


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _enter(tensors: list[Any], prefer: Any) -> list[Any]:
    if get_current_node() is not None:  # Dynamo is only inferring shapes
        return [tensor.view_as(tensor) for tensor in tensors]
    trace = _Trace(TORCH, prefer and Preference(*prefer))
    return [*map(trace.traced, tensors)]


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _leave(tensors: list[Any]) -> list[Any]:
    trace = next((x.trace for x in tensors if isinstance(x, Traced)), None)
    if trace is None:
        return [tensor.view_as(tensor) for tensor in tensors]
    made: list[Any] = trace.results(tensors)
    trace.close()
    return made


def _in_graph(name: str, values: Values, prefer: Preference | None, out: Any) -> Any:
    return general(name, values, prefer and tuple(prefer), out)


def _through(function: Any, tree: Any, *more: Any) -> Any:
    made = iter(function(find_nested(torch.is_tensor, tree), *more))
    return map_nested(torch.is_tensor, lambda _: next(made), tree)


class _Fused(Fused):
    front, trace_type = TORCH, _Trace

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_dynamo_compiling():
            return super().__call__(*args, **kwargs)
        if REDIRECTS:
            return self.function(*args, **kwargs)
        args, kwargs = _through(_enter, (args, kwargs), self.prefer and tuple(self.prefer))
        REDIRECTS.append(_in_graph)
        try:
            return _through(_leave, self.function(*args, **kwargs))
        finally:
            REDIRECTS.pop()


fuse = fuse_with(_Fused)
