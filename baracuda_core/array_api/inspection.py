"""The standard's inspection API."""

from typing import Any

from baracuda_core import backends
from baracuda_core.array_api.data_types import STANDARD, isdtype
from baracuda_core.base.dtypes import DType, complex128, float64, int64

_MOST_AXES = 32  # kMaxRank of native/layout.h


class Info:
    """What this namespace offers. Every device has the same dtypes."""

    def capabilities(self) -> dict[str, Any]:
        return {
            "boolean indexing": True,
            "data-dependent shapes": True,
            "max dimensions": _MOST_AXES,
        }

    def default_device(self) -> str:
        return backends.default_device()

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        inexact = {"real floating": float64, "complex floating": complex128}
        return {**inexact, "integral": int64, "indexing": int64}

    def devices(self) -> tuple[str, ...]:
        return backends.devices()

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        return {d.name: d for d in STANDARD if kind is None or isdtype(d, kind)}


def __array_namespace_info__() -> Info:
    """The devices, dtypes and capabilities of this namespace."""
    return Info()
