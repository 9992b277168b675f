"""cuDNN's C API: descriptors, the choice of an engine, and a plan's execution."""

import ctypes
import warnings
import weakref
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from enum import IntEnum
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

from baracuda_core import _native
from baracuda_core.backends.arguments import Argument, i64, loaded, packed, pointer, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.cuda import libraries
from baracuda_core.backends.protocol import Backend, Refused
from baracuda_core.backends.steps import CURRENT_STREAM, ByAddress, Call
from baracuda_core.base import dtypes, forks
from baracuda_core.base.errors import BackendError

DATA_TYPES = {"f32": 0, "f64": 1, "f16": 2, "bf16": 9}  # cudnnDataType_t
ENGINES_RACED = 8
_HEURISTICS = 3, 2  # cudnnBackendHeurMode_t: A, then FALLBACK


class Type(NamedTuple):
    """A cudnnBackendAttributeType_t."""

    code: int
    element: Any


HANDLE, POINTER, DESCRIPTOR = (Type(code, ctypes.c_void_p) for code in (0, 6, 15))
DATA_TYPE, CONVOLUTION_MODE, HEUR_MODE, NOTE = (Type(code, ctypes.c_int) for code in (1, 7, 8, 11))
INT64, FLOAT, DOUBLE = Type(3, ctypes.c_int64), Type(4, ctypes.c_float), Type(5, ctypes.c_double)
CHAR = Type(24, ctypes.c_char)


class Kind(IntEnum):
    """cudnnBackendDescriptorType_t"""

    CONVOLUTION, ENGINE, ENGINE_CONFIG, HEURISTIC, EXECUTION_PLAN = range(1, 6)
    FORWARD, BACKWARD_FILTER, BACKWARD_DATA = range(10, 13)
    OPERATION_GRAPH, VARIANT_PACK, TENSOR = range(15, 18)


class Attribute(IntEnum):
    """cudnnBackendAttributeName_t"""

    COMPUTE_TYPE, MODE, DILATIONS, FILTER_STRIDES, POST_PADDINGS, PRE_PADDINGS = range(100, 106)
    SPATIAL_DIMS = 106
    HEURISTIC_MODE, HEURISTIC_GRAPH, HEURISTIC_RESULTS = range(200, 203)
    CONFIG_ENGINE = 300
    PLAN_HANDLE, PLAN_CONFIG, PLAN_WORKSPACE_SIZE = range(400, 403)
    PLAN_JSON = 405
    FORWARD_ALPHA, BACKWARD_DATA_ALPHA, BACKWARD_FILTER_ALPHA = range(700, 718, 6)
    GRAPH_HANDLE, GRAPH_OPERATIONS = range(800, 802)
    ALIGNMENT, TENSOR_TYPE, DIMENSIONS, STRIDES = range(900, 904)
    UID = 906
    PACK_UIDS, PACK_POINTERS = range(1000, 1002)
    PACK_WORKSPACE = 1003
    NUMERICAL_NOTES = 1303


class Note(IntEnum):
    """cudnnBackendNumericalNote_t"""

    TENSOR_CORE, DOWN_CONVERT_INPUTS, REDUCED_PRECISION_REDUCTION, FFT, NONDETERMINISTIC = range(5)
    WINOGRAD, WINOGRAD_4X4, WINOGRAD_6X6, WINOGRAD_13X13 = range(5, 9)


def missing(error: Exception) -> str:
    reason = f"cuDNN is missing ({error}); run {libraries.install_command('cudnn')}"
    warnings.warn(f"{reason}. Until then, slower kernels stand in for it.", stacklevel=1)
    return reason


@cache
def _library() -> ctypes.CDLL | str:
    """Or else a sentence on why it cannot be used."""
    try:
        for name in ("cudart", "nvrtc", "cublasLt"):  # it finds these only if they are loaded
            libraries.load(name)
        return libraries.load("cudnn")
    except BackendError as error:
        return missing(error)


def _call(symbol: str, *arguments: Any) -> None:
    words = (ctypes.c_int64(x) if isinstance(x, int) else x for x in arguments)
    if status := getattr(_library(), symbol)(*words):
        raise Refused(f"cuDNN has no engine for it ({symbol} gave status {status})")


class Descriptor:
    """Finalised with `attributes`, each a name, a type, and a value or several. With none it is
    blank, for cuDNN to fill in."""

    def __init__(self, kind: Kind, *attributes: tuple[int, Type, Any]) -> None:
        self.pointer, self._parts = ctypes.c_void_p(), attributes  # which it may point to
        _call("cudnnBackendCreateDescriptor", kind, ctypes.byref(self.pointer))
        destroy = getattr(_library(), "cudnnBackendDestroyDescriptor")  # noqa: B009
        weakref.finalize(self, destroy, self.pointer).atexit = False
        for name, type_, value in attributes:
            array = _array(type_, value if isinstance(value, Sequence) else [value])
            _call("cudnnBackendSetAttribute", self.pointer, name, type_.code, len(array), array)
        if attributes:
            _call("cudnnBackendFinalize", self.pointer)

    def _get(self, name: Attribute, type_: Type, array: Any) -> int:
        count, room = ctypes.c_int64(), len(array or ())
        arguments = name, type_.code, room, ctypes.byref(count), array
        _call("cudnnBackendGetAttribute", self.pointer, *arguments)
        return count.value

    def values(self, name: Attribute, type_: Type, most: int) -> list[int]:
        array = (type_.element * most)()
        return [*islice(array, self._get(name, type_, array))]

    def parts(self, name: Attribute, kind: Kind, most: int | None = None) -> list["Descriptor"]:
        most = self._get(name, DESCRIPTOR, None) if most is None else most
        blanks = [Descriptor(kind) for _ in range(most)]
        for blank in blanks:
            blank._parts = ((name, DESCRIPTOR, self),)
        return blanks and blanks[: self._get(name, DESCRIPTOR, _array(DESCRIPTOR, blanks))]


def _array(type_: Type, values: Any) -> Any:
    if type_ is CHAR:
        return (ctypes.c_char * len(values)).from_buffer_copy(values)
    return (type_.element * len(values))(*(getattr(x, "pointer", x) for x in values))


class _Handles:
    """Neither a handle nor a plan may be in use on two threads at once."""

    def __init__(self) -> None:
        self.planning, self.running = ctypes.c_void_p(), ctypes.c_void_p()
        for handle in (self.planning, self.running):
            _call("cudnnCreate", ctypes.byref(handle))
        self.planning_lock, self.running_mutex = forks.Lock(), _native.Mutex()


@cache
def _handles(backend: Backend) -> _Handles:
    return _Handles()


@contextmanager
def planning(p: Builder) -> Iterator[ctypes.c_void_p]:
    """Gives the handle to make plans with."""
    with p.backend.current():
        if isinstance(reason := _library(), str):
            raise Refused(reason)
        with (handles := _handles(p.backend)).planning_lock:
            yield handles.planning


def _workspace_bytes(plan: Descriptor) -> int:
    return plan.values(Attribute.PLAN_WORKSPACE_SIZE, INT64, 1)[0]


def _plans(
    handle: ctypes.c_void_p, operation: Descriptor, barred: Collection[Note]
) -> Iterator[Descriptor]:
    graph = Descriptor(
        Kind.OPERATION_GRAPH,
        (Attribute.GRAPH_HANDLE, HANDLE, handle),
        (Attribute.GRAPH_OPERATIONS, DESCRIPTOR, operation),
    )
    for mode in _HEURISTICS:
        configs = []
        with suppress(Refused):
            asked = (Attribute.HEURISTIC_GRAPH, DESCRIPTOR, graph)
            ranking = Descriptor(Kind.HEURISTIC, asked, (Attribute.HEURISTIC_MODE, HEUR_MODE, mode))
            configs = ranking.parts(Attribute.HEURISTIC_RESULTS, Kind.ENGINE_CONFIG)
        for config in configs:
            with suppress(Refused):
                (engine,) = config.parts(Attribute.CONFIG_ENGINE, Kind.ENGINE, 1)
                if not any(n in barred for n in engine.values(Attribute.NUMERICAL_NOTES, NOTE, 32)):
                    settings = (Attribute.PLAN_CONFIG, DESCRIPTOR, config)
                    yield Descriptor(
                        Kind.EXECUTION_PLAN, (Attribute.PLAN_HANDLE, HANDLE, handle), settings
                    )


def best_plan(
    p: Builder, handle: ctypes.c_void_p, operation: Descriptor, barred: Collection[Note]
) -> Descriptor:
    """The first of the heuristic's engines that has none of the `barred` notes, or the one that
    autotuning asks for."""
    cap = p.prefer.max_workspace_bytes
    usable = (
        x for x in _plans(handle, operation, barred) if cap is None or _workspace_bytes(x) <= cap
    )
    if not (found := [*islice(usable, ENGINES_RACED if p.prefer.choice else 1)]):
        raise Refused("cuDNN has no engine for it")
    return found[p.algorithm(len(found))]


def execute(p: Builder, plan: Descriptor, addresses: Mapping[int, Argument]) -> None:
    """`addresses` go by the tensors' UIDs. A variant pack cannot change once it is final, so each
    run makes its own."""
    handles, cell = _handles(p.backend), ctypes.c_void_p()
    handle, pack = pointer(handles.running.value or 0), loaded(ctypes.addressof(cell))
    workspace = p.empty((_workspace_bytes(plan),), dtypes.uint8)
    settings = (
        (Attribute.PACK_UIDS, INT64, len(addresses), i64(*addresses)),
        (Attribute.PACK_POINTERS, POINTER, len(addresses), struct(*addresses.values())),
        (Attribute.PACK_WORKSPACE, POINTER, 1, packed(workspace)),
    )
    calls: list[tuple[Any, ...]] = [
        ("cudnnSetStream", handle, CURRENT_STREAM),
        ("cudnnBackendCreateDescriptor", int(Kind.VARIANT_PACK), pointer(ctypes.addressof(cell))),
        *(
            ("cudnnBackendSetAttribute", pack, int(name), type_.code, count, ByAddress(value))
            for name, type_, count, value in settings
        ),
        ("cudnnBackendFinalize", pack),
        ("cudnnBackendExecute", handle, pointer(plan.pointer.value or 0), pack),
        ("cudnnBackendDestroyDescriptor", pack),
    ]
    p.resources.append(cell)
    steps = (Call("cudnn", symbol, arguments) for symbol, *arguments in calls)
    p.call(*steps, mutex=handles.running_mutex, code=plan)
