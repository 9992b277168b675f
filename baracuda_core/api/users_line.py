"""Where in the user's code an error of a fused function arose."""

import linecache
import sys
from typing import Any

_LIBRARIES = ("baracuda_", "torch.", "jax.", "numpy.", "cupy.")


def users_line() -> str:
    frame: Any = sys._getframe()
    while frame.f_back and _is_library(frame):
        frame = frame.f_back
    text = linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip()
    return f"{frame.f_code.co_filename}, line {frame.f_lineno}" + (f": `{text}`" if text else "")


def _is_library(frame: Any) -> bool:
    """An op's function is generated, and has a file name but no module."""
    name = frame.f_globals.get("__name__") or frame.f_code.co_filename.removeprefix("<")
    return bool(name.startswith(_LIBRARIES))
