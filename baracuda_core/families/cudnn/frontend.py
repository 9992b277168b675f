"""A graph of cuDNN's frontend as a step of a plan.

The frontend runs a graph only from Python. But its serialised form holds the backend's execution
plan and all that a run binds besides our tensors, so the plan is loaded from that.
"""

import importlib
from collections.abc import Callable
from functools import cache
from itertools import islice
from typing import Any

import numpy as np

from baracuda_core.backends.arguments import Argument, pointer
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Backend, Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.families.cudnn import backend, ubjson
from baracuda_core.families.cudnn.backend import CHAR, HANDLE, Attribute, Descriptor, Kind

_DATA_TYPES = {"f16": "HALF", "bf16": "BFLOAT16", "f32": "FLOAT", "f64": "DOUBLE"}
# What a scalar that is passed by value may be, in the frontend's order.
_SCALARS = (
    dtypes.int64,
    dtypes.int32,
    dtypes.float16,
    dtypes.float32,
    dtypes.float64,
    dtypes.bfloat16,
)
_COPIED, _ZEROED = range(2)  # what may be done to a tensor in the workspace before a run


@cache
def _frontend() -> Any:
    """The module, or else a sentence on why it cannot be used."""
    try:
        frontend = importlib.import_module("cudnn")
        frontend.backend_version()
    except (ImportError, OSError, RuntimeError) as error:
        return backend.missing(error)
    return frontend


@cache
def _handle(device: Backend) -> Any:
    return _frontend().create_handle()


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


def add_graph(p: Builder, dtype: DType, describe: Callable[[Graph], None]) -> None:
    """For graphs whose engines compile their kernels: only those can be serialised."""
    with backend.planning(p) as handle:
        if isinstance(cudnn := _frontend(), str):
            raise Refused(cudnn)
        try:
            describe(graph := Graph(_handle(p.backend), dtype))
            _build_engine(p, graph.nodes)
            built = ubjson.loads(graph.nodes.serialize(as_bytes=True))
        except (cudnn.cudnnGraphNotSupportedError, RuntimeError) as error:
            raise Refused(f"cuDNN has no engine for it ({str(error)[:200]})") from None
        text = (Attribute.PLAN_JSON, CHAR, built["cudnn_backend_data"].encode())
        plan = Descriptor(Kind.EXECUTION_PLAN, text, (Attribute.PLAN_HANDLE, HANDLE, handle))
        backend.execute(p, plan, _addresses(p, built, graph.refs))


def _addresses(p: Builder, built: dict[str, Any], refs: dict[int, Ref]) -> dict[int, Argument]:
    """Our tensors, the frontend's scalars, and its tensors in the workspace, by UID."""
    found: dict[int, Argument] = {**refs}
    for uid, scalar in built["pass_by_values"].items():
        value = scalar["value"]
        if isinstance(value, str):  # a float32's bits
            value = np.uint32(int(value, 16)).view(np.float32)
        p.resources.append(data := np.array(value, _SCALARS[scalar["index"]].numpy))
        found[int(uid)] = pointer(data.ctypes.data)
    workspace, own = (
        p.empty((built["fe_workspace_size"],), dtypes.uint8),
        built["workspace_modifications"],
    )
    found |= {int(uid): workspace.narrow(0, start, 0) for uid, (_, start, _) in own.items()}
    prepared = any(action in (_COPIED, _ZEROED) for action, _, _ in own.values())
    if prepared or built["variant_pack_replacements"] or {*built["variant_pack_uids"]} - {*found}:
        raise Refused("cuDNN's frontend would have to prepare each run")
    return found


def _build_engine(p: Builder, graph: Any) -> None:
    """The first of the heuristic's results that may serve, or the one that autotuning asks for."""
    cudnn = _frontend()
    graph.validate()
    graph.build_operation_graph()
    graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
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
    if p.prefer.choice and (found := list(islice(usable, backend.ENGINES_RACED))):
        graph.select_plan(found[p.algorithm(len(found))])
    graph.build_plans()
