"""Our kernels in PyTorch's dispatcher.

They sit at the key Fake: the only one below autograd that has no kernels and is no backend, for
which composite kernels would take the place of a device's own. A thread reaches them only while it
includes the key. Views, allocations and composite ops fall through it, and never enter Python.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cache, reduce
from threading import Lock
from traceback import walk_stack
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from baracuda_torch import compat
from baracuda_torch.routing import serving
from baracuda_torch.routing.table import computes, is_composite, is_transfer

_C: Any = torch._C
_KEY_NAME = "Fake"
_KEY = _C._parse_dispatch_key(_KEY_NAME)
_KEYS = _C.DispatchKeySet(_KEY)
_FAKE_MODE = _C._TorchDispatchModeKey.FAKE
_REPORT = "baracuda.report"
_REGISTERING = Lock()
_ASSERTION = "assert_size_stride"  # a global of each module that Inductor writes
_CALL = torch._ops.OpOverload.__call__.__code__


@dataclass
class Report:
    """Calls of aten's ops, by name. Views, allocations and transfers are in neither count."""

    served: Counter[str] = field(default_factory=Counter)
    left: Counter[str] = field(default_factory=Counter)

    def __str__(self) -> str:
        text = (
            f"{self.served.total()} calls served by Baracuda, {self.left.total()} left to PyTorch"
        )
        names = ", ".join(f"{name} ({count})" for name, count in self.left.most_common())
        return f"{text}: {names}" if names else text


@contextmanager
def counted() -> Iterator[Report]:
    """The calls of an inner block count for the outer one too."""
    outer = _C._get_obj_in_tls(_REPORT)[0] if _C._is_key_in_tls(_REPORT) else Report()
    compat.stash(_REPORT, report := Report())
    try:
        yield report
    finally:
        compat.stash(_REPORT, outer)
        outer.served.update(report.served)
        outer.left.update(report.left)


def _is_called_by_inductor() -> bool:
    """Its code counts on the very strides that aten gives a result, and asserts them."""
    frame = sys._getframe(1).f_back
    if frame and frame.f_code is _CALL:  # by way of torch.ops, and perhaps of a mode
        return any(_ASSERTION in caller.f_globals for caller, _ in walk_stack(frame))
    return frame is not None and _ASSERTION in frame.f_globals


@cache
def _kernel(func: Any) -> Callable[..., Any]:
    name, serve, modes, local = str(func), None, _C._len_torch_dispatch_stack, _C._get_obj_in_tls
    lays_out = not (func._schema.is_mutable or torch.Tag.pointwise in func.tags)

    def kernel(*args: Any, **kwargs: Any) -> Any:
        nonlocal serve
        serve = serve or serving.server(func)
        # Before PyTorch 2.13 the key precedes modes, which must see the call.
        is_theirs = modes() or (lays_out and _is_called_by_inductor())
        if is_theirs or (made := serve(args, kwargs)) is NotImplemented:
            return _left(func, args, kwargs)
        local(_REPORT)[0].served[name] += 1
        return made

    return kernel


def _left(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    with _C._ExcludeDispatchKeyGuard(_KEYS):
        made = func(*args, **kwargs)
    is_fake = _C._meta_in_tls_dispatch_include() or _C._get_dispatch_mode(_FAKE_MODE)
    if not (is_fake or is_transfer(func, args, kwargs)):
        _C._get_obj_in_tls(_REPORT)[0].left[str(func)] += 1
    return made


@cache
def _libraries() -> list[Any]:
    """They hold the kernels for as long as they live. There are none if the key has an owner."""
    if _C._dispatch_has_backend_fallback(_KEY):
        return []
    every, aten = (torch.library.Library(name, "IMPL") for name in ("_", "aten"))
    every.fallback(torch.library.fallthrough_kernel, _KEY_NAME)
    for name in _C._dispatch_get_all_op_names():
        if name.startswith("aten::") and not is_composite(name):
            path = f"{name.removeprefix('aten::')}.default".split(".")[:2]
            if computes(func := reduce(getattr, path, torch.ops.aten)):
                aten.impl(func, kernel := _kernel(func), _KEY_NAME)
    # Dynamo would otherwise trace the kernels that are called between its graphs.
    frames = _C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(kernel.__code__, frames._FrameExecStrategy(skip, skip))
    # Higher-order ops are dispatched in Python, where no fallback applies.
    torch._ops._HIGHER_ORDER_OP_DEFAULT_FALLTHROUGH_DISPATCH_KEYS.append(_KEY)
    for op in torch._ops._higher_order_ops.values():
        op.fallthrough(_KEY)
    return [every, aten]


class _Mode(TorchDispatchMode):
    """The same kernels with no key of their own, at the cost of views that pass through Python."""

    supports_higher_order_operators = True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.namespace != "aten":
            return func(*args, **kwargs)
        if is_composite(func.name()) and not types:  # inference mode leaves it whole
            with self:
                return func._op_dk(_C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        return (_kernel(func) if computes(func) else func)(*args, **kwargs)


def switched_on() -> AbstractContextManager[Any]:
    with _REGISTERING:
        return _C._IncludeDispatchKeyGuard(_KEY) if _libraries() else _Mode()  # type: ignore[no-untyped-call]
