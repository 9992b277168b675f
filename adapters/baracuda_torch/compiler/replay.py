"""`mode="reduce-overhead"`: a graph's calls are captured once for each set of sizes, and replayed.

PyTorch's CUDA graph trees do that, and let a forward and a backward pass share one pool.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._dynamo.backends.cudagraphs import find_input_mutations, get_stack_traces
from torch._inductor.cudagraph_utils import get_placeholder_info
from torch._inductor.utils import count_tangents, get_first_incompatible_cudagraph_node
from torch.utils._pytree import tree_leaves

from baracuda_core.base.log import log

_TREES = "torch._inductor.cudagraph_trees"


def _devices(module: fx.GraphModule) -> set[torch.device]:
    examples = tree_leaves([node.meta.get("val") for node in module.graph.nodes])
    return {x.device for x in examples if isinstance(x, torch.Tensor)}


def can_capture(module: fx.GraphModule) -> bool:
    """A replay would not read the host again."""
    kinds = [device.type for device in _devices(module)]
    if "cuda" not in kinds:
        return False
    waits = get_first_incompatible_cudagraph_node(module)
    if waits or len(kinds) > 1:
        cause = waits.target if waits else "a tensor on another device"
        log.warning("torch.compile replays no CUDA graph for a graph with %s", cause)
    return not waits and len(kinds) == 1


class Capture(NamedTuple):
    static: Sequence[int]  # the inputs that keep their addresses
    options: dict[str, Any]

    @classmethod
    def of(cls, module: fx.GraphModule, kind: str, parameters: Sequence[int]) -> "Capture | None":
        if not (devices := _devices(module)):
            return None
        options = {
            "device_index": devices.pop().index,
            "is_backward": kind == "backward",
            "is_inference": kind == "inference",
            "stack_traces": get_stack_traces(module),
            "placeholders": (*get_placeholder_info(module.graph),),
            "mutated_input_idxs": (*find_input_mutations(module.graph),),
        }
        # A backward pass's inputs before the cotangents lie in the forward pass's pool.
        return cls(range(count_tangents(module)) if kind == "backward" else parameters, options)


class Replayed:
    def __init__(self, run: Callable[[list[Any]], Any], capture: Capture) -> None:
        self.run, self.capture = run, capture
        self._replay: Callable[[list[Any]], Any] | None = None

    def __reduce__(self) -> Any:
        return Replayed, (self.run, self.capture)

    def __call__(self, inputs: list[Any]) -> Any:
        if self._replay is None:
            from torch._inductor.cudagraph_trees import cudagraphify_impl

            static, options = self.capture
            self._replay = cudagraphify_impl(self.run, inputs, [*static], **options)
        return self._replay(inputs)


def reset() -> None:
    if trees := sys.modules.get(_TREES):
        trees.reset_cudagraph_trees()
