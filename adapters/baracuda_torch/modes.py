"""PyTorch's settings, as a preference. They are part of an eager call's key."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch

from baracuda_core import Preference
from baracuda_core.catalog.op import Op

is_deterministic = torch._C._get_deterministic_algorithms
fp32_precision = torch._C._get_fp32_precision_getter


def settings(given: Any) -> tuple[Any, bool, bool]:
    """An op's function has this inline."""
    return given, is_deterministic(), fp32_precision("cuda", "matmul") == "tf32"


def preference(given: Any, deterministic: bool, allow_tf32: bool) -> Preference:
    """The caller's own, or else what torch.use_deterministic_algorithms and
    torch.backends.cuda.matmul say."""
    chosen: Preference = given or Preference(None, deterministic, allow_tf32)
    return chosen


def lacks_determinism(op: Op, prefer: Preference) -> bool:
    """Whether determinism is asked for, and the op has no such SKU for a GPU."""
    if not getattr(prefer, "deterministic", False):
        return False
    return not any(sku.entry.deterministic for sku in op.skus if sku.backend != "numpy")


def preference_for(op: Op, tensors: Sequence[Any]) -> Preference:
    """With `warn_only`, an op that has no deterministic SKU for a GPU runs all the same."""
    prefer = preference(*settings(None))
    if not (
        lacks_determinism(op, prefer) and torch.is_deterministic_algorithms_warn_only_enabled()
    ):
        return prefer
    if not any(getattr(tensor, "is_cuda", False) for tensor in tensors):
        return prefer
    warnings.warn(f"{op.name}: it has no deterministic SKU", stacklevel=2)
    return prefer._replace(deterministic=False)
