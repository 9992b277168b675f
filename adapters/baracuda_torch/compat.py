"""Refuses a PyTorch that the adapter cannot work with. Imported before anything is registered."""

import ctypes
import sys

import torch

from baracuda_core.base import versions

# What no release promises to keep. Without the exchange API, ops would miss the current stream.
_NEEDS = (
    "torch:Tensor.__dlpack_c_exchange_api__",
    "torch:_C._ExcludeDispatchKeyGuard",
    "torch:_C._IncludeDispatchKeyGuard",
    "torch:_C._are_functorch_transforms_active",
    "torch:_C._current_graph_task_id",
    "torch:_C._dispatch_get_all_op_names",
    "torch:_C._dispatch_has_backend_fallback",
    "torch:_C._dynamo.eval_frame.set_code_exec_strategy",
    "torch:_C._dynamo.guards._empty_strided_cpu",
    "torch:_C._dynamo.guards._empty_strided_cuda",
    "torch:_C._functorch.peek_interpreter_stack",
    "torch:_C._get_deterministic_algorithms",
    "torch:_C._get_fp32_precision_getter",
    "torch:_C._increment_version",
    "torch:_C._is_any_autocast_enabled",
    "torch:_C._len_torch_dispatch_stack",
    "torch:_C._meta_in_tls_dispatch_include",
    "torch:_C._parse_dispatch_key",
    "torch:_C._stash_obj_in_tls",
    "torch:_ops._HIGHER_ORDER_OP_DEFAULT_FALLTHROUGH_DISPATCH_KEYS",
    "torch:_ops._OpNamespace",
    "torch:_ops._higher_order_ops",
    "torch._dynamo.eval_frame:skip_code",
    "torch._dynamo.utils:_disable_side_effect_safety_checks_for_current_subtracer",
    "torch._dynamo.utils:get_current_node",
    "torch.autograd.forward_ad:_current_level",
    "torch.utils._python_dispatch:TorchDispatchMode",
)

versions.require("torch", torch.__version__, _NEEDS)


def stash(key: str, value: object) -> None:
    """Puts it in PyTorch's thread-local state, which autograd's threads inherit, in a new list.
    Some releases take no reference to what they hold there, but give one up all the same."""
    holder = [value]
    references = sys.getrefcount(holder)
    torch._C._stash_obj_in_tls(key, holder)
    if sys.getrefcount(holder) == references:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(holder))
