"""Refuses a PyTorch that the adapter cannot work with. Imported before anything is registered."""

import torch

from baracuda_core.base import versions

# What no release promises to keep. Without the exchange API, ops would miss the current stream.
_NEEDS = (
    "torch:Tensor.__dlpack_c_exchange_api__",
    "torch:_C._are_functorch_transforms_active",
    "torch:_C._current_graph_task_id",
    "torch:_C._dynamo.guards._empty_strided_cpu",
    "torch:_C._dynamo.guards._empty_strided_cuda",
    "torch:_C._functorch.peek_interpreter_stack",
    "torch:_C._get_deterministic_algorithms",
    "torch:_C._get_fp32_precision_getter",
    "torch:_C._increment_version",
    "torch:_C._is_any_autocast_enabled",
    "torch:_C._len_torch_dispatch_stack",
    "torch:_ops._OpNamespace",
    "torch._dynamo.eval_frame:skip_code",
    "torch._dynamo.utils:_disable_side_effect_safety_checks_for_current_subtracer",
    "torch._dynamo.utils:get_current_node",
    "torch.autograd.forward_ad:_current_level",
    "torch.utils._python_dispatch:TorchDispatchMode",
)

versions.require("torch", torch.__version__, _NEEDS)
