"""Peers that may not be installed."""

import importlib
import inspect
from typing import Any


def liger(module: str, function: str) -> Any:
    return getattr(importlib.import_module(f"liger_kernel.ops.{module}"), function).apply


def transformers_fallback(model: str, name: str) -> Any:
    """The PyTorch function itself, and not a fused kernel that may be installed in its place."""
    module = importlib.import_module(f"transformers.models.{model}.modeling_{model}")
    return inspect.unwrap(getattr(module, name))
