"""A graph of cuDNN's frontend as a step of a plan."""

import importlib
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from itertools import islice
from threading import Lock
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.cuda import libraries
from baracuda_core.backends.protocol import Backend, Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Frame
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import BackendError

_DATA_TYPES = {"f16": "HALF", "bf16": "BFLOAT16", "f32": "FLOAT", "f64": "DOUBLE"}
_ENGINES_RACED = 8


@cache
def _frontend() -> Any:
    """The module, or else a sentence on why it cannot be used."""
    try:
        for name in ("cudart", "nvrtc", "cublasLt"):  # it finds these only if they are loaded
            libraries.load(name)
        frontend = importlib.import_module("cudnn")
        frontend.backend_version()
    except (ImportError, OSError, RuntimeError) as error:
        reason = f"cuDNN is missing ({error}); run {libraries.install_command('cudnn')}"
        warnings.warn(f"{reason}. Until then, slower kernels stand in for it.", stacklevel=1)
        return reason
    return frontend


@cache
def _handle(backend: Backend) -> tuple[Any, Lock]:
    """Neither a handle nor a plan may be in use on two threads at once."""
    return _frontend().create_handle(), Lock()


def _data_type(dtype: DType) -> Any:
    return getattr(_frontend().data_type, _DATA_TYPES[dtype.ctype])


class Graph:
    """`nodes` is the frontend's graph. Its tensors stand for Refs, which are 16-byte aligned."""

    def __init__(self, handle: Any, dtype: DType) -> None:
        self.nodes = _frontend().pygraph(
            io_data_type=_data_type(dtype),
            intermediate_data_type=_data_type(dtype.wide),
            compute_data_type=_data_type(dtype.wide),
            handle=handle,
        )
        self.refs: dict[int, Ref] = {}

    def input(self, ref: Ref) -> Any:
        layout = list(ref.shape), list(ref.strides), _data_type(ref.dtype)
        return self.nodes.tensor(*layout, uid=self._new_uid(ref))

    def output(self, tensor: Any, ref: Ref) -> None:
        tensor.set_output(True).set_data_type(_data_type(ref.dtype)).set_uid(self._new_uid(ref))
        tensor.set_dim(list(ref.shape)).set_stride(list(ref.strides))

    def _new_uid(self, ref: Ref) -> int:
        self.refs[len(self.refs) + 1] = ref
        return len(self.refs)


def add_graph(
    p: Builder, dtype: DType, describe: Callable[[Graph], None], barred: Sequence[str] = ()
) -> None:
    """Refuses unless there is an engine that has none of the `barred` numerical notes."""
    with p.backend.current():
        if isinstance(cudnn := _frontend(), str):
            raise Refused(cudnn)
        handle, lock = _handle(p.backend)
        with lock:
            try:
                describe(graph := Graph(handle, dtype))
                _build_engine(p, graph.nodes, barred)
            except (cudnn.cudnnGraphNotSupportedError, RuntimeError) as error:
                raise Refused(f"cuDNN has no engine for it ({str(error)[:200]})") from None
            workspace = p.empty((graph.nodes.get_workspace_size(),), dtypes.uint8)
    name = p.name

    def run(frame: Frame) -> None:
        addresses = {uid: frame.address(ref) for uid, ref in graph.refs.items()}
        with lock:
            try:
                cudnn.set_stream(handle, frame.stream)
                graph.nodes.execute(addresses, frame.address(workspace), handle=handle)
            except RuntimeError as error:
                raise BackendError(f"{name}: cuDNN failed: {error}") from None

    p.callback(run)


def _build_engine(p: Builder, graph: Any, barred: Sequence[str]) -> None:
    """The first of the heuristic's results that may serve, or the one that autotuning asks for."""
    cudnn = _frontend()
    graph.validate()
    graph.build_operation_graph()
    graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
    graph.deselect_numeric_notes([getattr(cudnn.numerical_note, note) for note in barred])
    if p.prefer.max_workspace_bytes is not None:
        graph.deselect_workspace_greater_than(p.prefer.max_workspace_bytes)
    # The frontend also ranks engines of its own, in Python, which bring another compiler with them.
    in_python = importlib.import_module("cudnn.engines.engine_ids").is_python_engine
    if foreign := [i for i, plan in enumerate(graph.plans) if in_python(plan.engine_id)]:
        graph.deselect_engines([graph.get_plan_name_at_index(i) for i in foreign])
    else:
        graph.check_support()

    def builds(index: int) -> bool:
        try:
            graph.build_plan_at_index(index)
        except (cudnn.cudnnGraphNotSupportedError, RuntimeError, ValueError):
            return False
        return True

    usable = filter(builds, range(graph.get_execution_plan_count()))
    if p.prefer.choice and (found := list(islice(usable, _ENGINES_RACED))):
        graph.select_plan(found[p.algorithm(len(found))])
    graph.build_plans()
