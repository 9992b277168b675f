"""AOTAutograd, set up to hand its graphs to us and to keep the results in its cache on disk."""

import gc
import hashlib
import io
import operator
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import fx
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config as aot_config
from torch._functorch import partitioners
from torch._functorch._aot_autograd import graph_compile
from torch._functorch._aot_autograd.schemas import SerializableAOTDispatchCompiler
from torch._inductor import config as inductor_config
from torch._inductor.output_code import OutputCode
from torch._subclasses.fake_tensor import unset_fake_temporarily

import baracuda_core
from baracuda_core import catalog
from baracuda_core.base import paths
from baracuda_torch.compiler import passes, replay
from baracuda_torch.compiler.executable import Executable
from baracuda_torch.compiler.lowering import Lowering
from baracuda_torch.compiler.steps import aten, is_ours
from baracuda_torch.routing.table import translation_of

# We have these, but their parts fuse with the ops around them.
_TAKEN_APART = (
    aten.native_batch_norm,
    aten.native_batch_norm_backward,
    aten._native_batch_norm_legit,
    aten._native_batch_norm_legit_functional,
    aten._native_batch_norm_legit_no_training,
    aten.cudnn_batch_norm,
    aten.cudnn_batch_norm_backward,
)


@cache
def _decompositions() -> dict[Any, Callable[..., Any]]:
    """PyTorch's own definitions of the ops that we lack, in terms of simpler ones."""
    known = core_aten_decompositions()
    lacking = {op: parts for op, parts in known.items() if not translation_of(op)}
    return lacking | get_decompositions(_TAKEN_APART)


class _Pickler(pickle.Pickler):
    def persistent_id(self, value: Any) -> str | None:
        if isinstance(value, torch._ops.HigherOrderOperator):
            return f"{value.namespace}.{value.name()}"
        return str(value) if isinstance(value, torch._ops.OpOverload) else None


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, name: str) -> Any:
        return operator.attrgetter(name)(torch.ops)


class _Compiled(OutputCode):
    def __init__(self, run: Callable[[list[Any]], Any], is_cached: bool) -> None:
        self.run, self._boxed_call = run, True
        if is_cached:
            self._fx_graph_cache_key = "baracuda"

    def __call__(self, inputs: Any) -> Any:
        return self.run(inputs)

    def __getstate__(self) -> bytes:
        with unset_fake_temporarily():  # for the graph's constants
            _Pickler(file := io.BytesIO()).dump(self.run)
        return file.getvalue()

    def __setstate__(self, state: bytes) -> None:
        with unset_fake_temporarily():
            self.run, self._boxed_call = _Unpickler(io.BytesIO(state)).load(), True

    def _nothing(self, *_: Any) -> None:
        pass

    prepare_for_serialization = post_compile = set_triton_bundle = _nothing  # type: ignore[assignment]


class _Compilation:
    """Of one of Dynamo's graphs. Both of its passes are replayed as CUDA graphs, or neither."""

    def __init__(self, replays: bool) -> None:
        self.replays = replays

    def partition(self, joint: fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
        self.replays = self.replays and replay.can_capture(joint)
        passes.mark_saved(joint.graph)
        # It saves a value, and does not make it again, for a reader that it cannot fuse with.
        kinds = partitioners.get_default_op_list()
        for op in filter(is_ours, {node.target for node in joint.graph.nodes}):
            if catalog.find(op.overloadpacket.__name__.removesuffix("_")).fuses:
                kinds.fusible_ops.add(op.overloadpacket)
        with patch.object(partitioners, "get_default_op_list", lambda: kinds):
            return partitioners.min_cut_rematerialization_partition(joint, *args, **kwargs)

    def compile(self, kind: str, module: fx.GraphModule, _: Any) -> _Compiled:
        context = torch._guards.TracingContext.try_get()
        facts = context and context.fw_metadata
        visible = facts.num_forward if facts and kind == "forward" else None
        if kind == "inference":
            self.replays = self.replays and replay.can_capture(module)
        static = facts.static_input_indices if facts else []
        capture = replay.Capture.of(module, kind, static) if self.replays else None
        run: Any = Executable(Lowering(module, visible, kind == "backward"))
        has_subgraphs = any(isinstance(x, fx.GraphModule) for x in run.constants.values())
        return _Compiled(replay.Replayed(run, capture) if capture else run, not has_subgraphs)


@cache
def _release() -> str:
    """It changes with any source that a graph's steps or gradients may come from."""
    roots = Path(baracuda_core.__file__).parent, Path(__file__).parents[1], paths.REGISTRY
    files = sorted(
        path for root in roots for path in root.rglob("*") if path.suffix in (".py", ".yaml")
    )
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()


def _cacheable(graph: fx.GraphModule, replays: bool) -> dict[str, str]:
    """Our functions in the graph, for the cache's key. A user's op may change under its name."""
    nodes = [n for m in graph.modules() if isinstance(m, fx.GraphModule) for n in m.graph.nodes]
    ours = [
        n for n in nodes if str(getattr(n.target, "__module__", "")).startswith("baracuda_torch")
    ]
    strings = {x for n in nodes for x in (n.target, *n.args) if isinstance(x, str)}
    names = {x.removesuffix("_") for x in strings} & {*catalog.names()}
    if not all(catalog.find(name).path.is_relative_to(paths.REGISTRY) for name in names):
        ours = []
    functions = ["baracuda", *(f"{n.target.__module__}.{n.target.__name__}" for n in ours)]
    return dict.fromkeys(sorted(functions), f"{_release()} {replays}")


@contextmanager
def _uncollected() -> Iterator[None]:
    """Tracing makes so many objects that full collections would take a tenth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def compiled(graph: fx.GraphModule, inputs: Sequence[Any], replays: bool) -> Callable[..., Any]:
    compilation = _Compilation(replays)
    forward, backward, inference = (
        SerializableAOTDispatchCompiler(_Compiled, partial(compilation.compile, kind))
        for kind in ("forward", "backward", "inference")
    )
    marked = inductor_config.unsafe_marked_cacheable_functions | _cacheable(graph, replays)
    with (
        # A cache entry holds both passes.
        aot_config.patch(bundled_autograd_cache=True, force_non_lazy_backward_lowering=True),
        # No plan writes over a saved tensor, so any graph may be retained.
        patch.object(graph_compile, "collect_bw_donated_buffer_idxs", lambda *_: []),
        _uncollected(),
        inductor_config.patch(unsafe_marked_cacheable_functions=marked),
    ):
        return aot_autograd(
            fw_compiler=forward,
            bw_compiler=backward,
            inference_compiler=inference,
            partition_fn=compilation.partition,
            decompositions=_decompositions(),
            keep_inference_input_mutations=True,
        )(graph, inputs)


reset = replay.reset
