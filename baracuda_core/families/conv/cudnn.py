"""Convolutions through cuDNN's frontend."""

import importlib
import warnings
from functools import cache
from itertools import islice
from threading import Lock
from typing import Any

from baracuda_core import dtypes
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.cuda import libraries
from baracuda_core.backends.protocol import Backend, Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Frame
from baracuda_core.catalog.schema import SkuEntry
from baracuda_core.dtypes import DType
from baracuda_core.errors import BackendError
from baracuda_core.families.conv.problem import ROLES, Problem, dense_strides, is_channels_last
from baracuda_core.spec import VECTOR_BYTES

_DATA_TYPES = {"f16": "HALF", "bf16": "BFLOAT16", "f32": "FLOAT", "f64": "DOUBLE"}
_ENGINES_RACED = 8
# For each result, the frontend's node and the roles of its operands.
_NODES = {
    "features": ("conv_fprop", "image", "weight"),
    "image": ("conv_dgrad", "features", "weight"),
    "weight": ("conv_wgrad", "image", "features"),
}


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
        warnings.warn(f"{reason}. Until then, convolutions are slower.", stacklevel=1)
        return reason
    return frontend


@cache
def _handle(backend: Backend) -> tuple[Any, Lock]:
    """Neither a handle nor a plan may be in use on two threads at once."""
    return _frontend().create_handle(), Lock()


def plan(p: Builder, problem: Problem, sku: SkuEntry) -> None:
    channels_last = is_channels_last(problem.output)
    padding = _padding(problem)
    with p.backend.current():
        if isinstance(cudnn := _frontend(), str):
            raise Refused(cudnn)
        refs = {role: _laid_out(p, getattr(problem, role), channels_last) for role in ROLES}
        handle, lock = _handle(p.backend)
        with lock:
            try:
                graph = _graph(handle, problem, refs, padding)
                _choose_engine(p, graph, problem.image.dtype, sku)
            except (cudnn.cudnnGraphNotSupportedError, RuntimeError) as error:
                raise Refused(f"cuDNN has no engine for it ({str(error)[:200]})") from None
            workspace = p.empty((graph.get_workspace_size(),), dtypes.uint8)

    def run(frame: Frame) -> None:
        addresses = {uid: frame.address(refs[role]) for uid, role in enumerate(ROLES, 1)}
        with lock:
            try:
                cudnn.set_stream(handle, frame.stream)
                graph.execute(addresses, frame.address(workspace), handle=handle)
            except RuntimeError as error:
                raise BackendError(f"{p.name}: cuDNN failed: {error}") from None

    p.callback(run)


def _padding(problem: Problem) -> dict[str, list[int]]:
    """cuDNN derives the number of windows from it, and has most engines where it is even."""
    windows, after = problem.windows, []
    reach = windows.reach(problem.features.shape[2:])
    for size, end, before, stride in zip(
        problem.image.shape[2:], reach, windows.padding, windows.stride
    ):
        fitting = [n for n in (before, max(end - size, 0)) if 0 <= size + n - end < stride]
        if not fitting:
            raise Refused("cuDNN would count more windows than there are")
        after.append(fitting[0])
    return {"pre_padding": list(windows.padding), "post_padding": after}


def _laid_out(p: Builder, ref: Ref, channels_last: bool) -> Ref:
    """All three must be dense and in one order, which cuDNN reads from axes of length 1 too."""
    strides = dense_strides(ref.shape, channels_last)
    if ref.has_strides(strides) and ref.align == VECTOR_BYTES:
        return ref.view(ref.shape, strides)
    return p.copy(p.empty(ref.shape, ref.dtype, strides), ref)


def _graph(
    handle: Any, problem: Problem, refs: dict[Any, Ref], padding: dict[str, list[int]]
) -> Any:
    cudnn, dtype, result = _frontend(), problem.image.dtype, problem.result
    stored, wide = (getattr(cudnn.data_type, _DATA_TYPES[d.ctype]) for d in (dtype, dtype.wide))
    graph = cudnn.pygraph(
        io_data_type=stored, intermediate_data_type=wide, compute_data_type=wide, handle=handle
    )
    node, *roles = _NODES[result]
    uids = {str(role): uid for uid, role in enumerate(ROLES, 1)}
    operands = [
        graph.tensor(list(refs[role].shape), list(refs[role].strides), stored, uid=uids[role])
        for role in roles
    ]
    steps = {"stride": list(problem.windows.stride), "dilation": list(problem.windows.dilation)}
    output = getattr(graph, node)(*operands, **padding, **steps)
    output.set_output(True).set_data_type(stored).set_uid(uids[result])
    output.set_dim(list(refs[result].shape)).set_stride(list(refs[result].strides))
    graph.validate()
    graph.build_operation_graph()
    return graph


def _choose_engine(p: Builder, graph: Any, dtype: DType, sku: SkuEntry) -> None:
    """Of the heuristic's results that keep the SKU's promises, builds the first, unless tuned."""
    cudnn = _frontend()
    barred = ["DOWN_CONVERT_INPUTS", "REDUCED_PRECISION_REDUCTION"]
    if dtype is dtypes.float32 and sku.math != "tf32":
        barred.append("TENSOR_CORE")
    if dtype.wide is not dtype:  # these keep their transforms in 16 bits
        barred += "FFT", "WINOGRAD"
    if sku.deterministic:
        barred.append("NONDETERMINISTIC")
    graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
    graph.deselect_numeric_notes([getattr(cudnn.numerical_note, note) for note in barred])
    if p.prefer.max_workspace_bytes is not None:
        graph.deselect_workspace_greater_than(p.prefer.max_workspace_bytes)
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
