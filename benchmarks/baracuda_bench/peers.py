"""Peers that may not be installed."""

import importlib
from typing import Any


def liger(module: str, function: str) -> Any:
    return getattr(importlib.import_module(f"liger_kernel.ops.{module}"), function).apply
