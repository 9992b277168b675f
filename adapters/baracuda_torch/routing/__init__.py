"""`enable`: eager aten ops, served by ours."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from baracuda_torch.routing.serving import served
from baracuda_torch.routing.table import computes, is_composite

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


@dataclass
class Report:
    """Calls of compute ops, by name. Views, allocations and transfers are in neither count."""

    served: Counter[str] = field(default_factory=Counter)
    left: Counter[str] = field(default_factory=Counter)

    def __str__(self) -> str:
        text = (
            f"{self.served.total()} calls served by Baracuda, {self.left.total()} left to PyTorch"
        )
        names = ", ".join(f"{name} ({count})" for name, count in self.left.most_common())
        return f"{text}: {names}" if names else text


class _Routing(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, report: Report) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.report = report

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, counts = kwargs or {}, self.report.left
        if func.namespace == "baracuda":
            counts = self.report.served
        elif isinstance(func, torch._ops.OpOverload):
            if is_composite(func) and not types:
                with self:
                    return func._op_dk(_COMPOSITE, *args, **kwargs)
            if not computes(func, args, kwargs):
                return func(*args, **kwargs)
            if (result := served(func, args, kwargs)) is not NotImplemented:
                self.report.served[str(func)] += 1
                return result
        result = func(*args, **kwargs)
        counts[str(func)] += 1
        return result


@contextmanager
def enable() -> Iterator[Report]:
    """Within the block, this thread's eager aten ops and those of its backward passes run as ours
    wherever we have them. PyTorch runs the rest. The report counts both."""
    report = Report()
    with _Routing(report):
        yield report
