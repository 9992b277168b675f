"""From ops, families and calls to the kernels that they launch on one GPU."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from baracuda_core import catalog
from baracuda_core.api.precompile.rehearsal import DEVICE, Rehearsal
from baracuda_core.api.precompile.typical import WIDTHS, typical_calls
from baracuda_core.backends.cuda.absent import AbsentGpu
from baracuda_core.backends.protocol import Backend
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import ArgumentTypeError, BaracudaError, require
from baracuda_core.base.preference import Preference
from baracuda_core.catalog.op import Op
from baracuda_core.planning import notation

_USUAL_DTYPES = (dtypes.bfloat16, dtypes.float16, dtypes.float32)
_LOGGED = re.compile(r"\bplanned (\w+\(.*\)) on (?:cpu|cuda:\d+) by ")


class Request(NamedTuple):
    subjects: Sequence[str]  # ops, families, "everything", and calls in the log's notation
    dtypes: Sequence[Any] = ()
    widths: Sequence[int] = ()
    gradients: bool = True
    logged: Sequence[str] = ()  # calls that were planned, so with their backward passes among them


class Survey(NamedTuple):
    kernels: list[Kernel]
    notes: list[str]  # what was left out


def logged_calls(text: str) -> list[str]:
    return list(dict.fromkeys(_LOGGED.findall(text)))


def _ops(subject: str) -> list[Op]:
    if subject == "everything":
        return catalog.listed()
    # A family may bear the name of its chief op, and a name then means that op.
    family = [] if subject in catalog.names() else catalog.listed()
    return [op for op in family if op.family == subject] or [catalog.public(subject)]


def _rehearse_text(rehearsal: Rehearsal, text: str, gradient: bool) -> None:
    name, args, kwargs = notation.read_call(text, rehearsal.device)
    op = catalog.find(name)
    out, saved, prefer = (kwargs.pop(key, None) for key in ("out", "saved", "prefer"))
    if "device" in op.names:
        kwargs["device"] = rehearsal.device
    try:
        values, prefer = op.arguments(*args, **kwargs), prefer and Preference(*prefer)
    except TypeError as error:
        raise ArgumentTypeError(f"{error}; see `baracuda show {op.name}`") from None
    if out or saved:
        rehearsal.results(op, rehearsal.prepared(op, values, prefer), prefer, saved or False, out)
    else:
        rehearsal.rehearse(op, values, prefer, gradient)


def _sweep(rehearsal: Rehearsal, op: Op, dtype: DType, request: Request) -> bool:
    """Whether any typical call was valid."""
    rehearsal.skus.clear()
    for values in typical_calls(op, dtype, request.widths or WIDTHS, rehearsal.device):
        with suppress(BaracudaError):
            rehearsal.rehearse(op, values, None, request.gradients)
    return any(sku.op is op for sku, _ in rehearsal.skus)


def _dtypes(op: Op, asked: Iterable[DType]) -> list[DType]:
    if asked:
        return [dtype for dtype in asked if dtype in op.dtypes]
    return [dtype for dtype in _USUAL_DTYPES if dtype in op.dtypes] or list(op.dtypes)


def survey(request: Request, backend: Backend, device: str = DEVICE) -> Survey:
    assert backend.gpu is not None
    require(all(type(n) is int and n > 0 for n in request.widths), "a width must be a positive int")
    asked = [dtypes.as_dtype(dtype) for dtype in request.dtypes]
    calls = [subject for subject in request.subjects if "(" in subject]
    ops = [op for subject in request.subjects if "(" not in subject for op in _ops(subject)]
    # A sweep leaves the libraries alone, which take up to a second to plan one call.
    exact, swept = Rehearsal(backend, device), Rehearsal(AbsentGpu(backend.gpu), device)
    notes = []
    for text in calls:
        _rehearse_text(exact, text, request.gradients)
    for text in request.logged:
        try:
            _rehearse_text(exact, text, False)
        except BaracudaError as error:
            notes.append(f"skipped {error}")
    for op in dict.fromkeys(ops):
        if not (served := _dtypes(op, asked)):
            notes.append(f"{op.name} serves none of these dtypes")
        elif not any([_sweep(swept, op, dtype, request) for dtype in served]):  # noqa: C419
            notes.append(f"{op.name} has no typical call; write one out, or use a log")
    if unfinished := sorted(exact.unfinished | swept.unfinished):
        notes.append(
            f"{', '.join(unfinished)}: a library plans only on the GPU, so kernels that follow "
            "its call are left out; give those calls on a machine that has the GPU"
        )
    return Survey([*{**exact.kernels, **swept.kernels}], notes)
