"""`torch.compile(model, backend="baracuda")`, which PyTorch finds by its entry point.

Dynamo's graph gets our layers where it spells them out (`rewriting`). AOTAutograd then makes a
forward and a backward graph of aten ops and ours (`aot`). Each becomes steps (`lowering`), whose
runs are plans (`segments`).
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from baracuda_core.base.errors import ArgumentValueError
from baracuda_torch.compiler import aot, rewriting
from baracuda_torch.compiler.lowering import report as report

# Whether a mode replays CUDA graphs. There is nothing to tune.
_MODES = {
    "default": False,
    "reduce-overhead": True,
    "max-autotune": True,
    "max-autotune-no-cudagraphs": False,
}


class _Backend:
    compiler_name = __name__ = "baracuda"

    def __call__(
        self,
        graph: torch.fx.GraphModule,
        inputs: Sequence[Any],
        mode: str = "default",
        options: dict[str, Any] | None = None,
    ) -> Callable[..., Any]:
        if mode not in _MODES or options:
            modes = ", ".join(map(repr, _MODES))
            raise ArgumentValueError(f"the back end takes no options, and a mode of {modes}")
        rewriting.rewrite(graph)
        return aot.compiled(graph, inputs, _MODES[mode])

    def reset(self) -> None:
        aot.reset()


backend = _Backend()
