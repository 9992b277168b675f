"""Which SKUs may serve a call, and what the chosen ones guarantee together."""

import os
from collections.abc import Sequence

from baracuda_core.backends.protocol import Backend
from baracuda_core.base.dtypes import DType, float32
from baracuda_core.base.preference import Precision, Preference
from baracuda_core.catalog.op import Op, Sku

_MAY_USE_TF32 = ("cublas", "cublaslt", "cusolver", "cudnn")
# Families whose planners fix the order of a row's sums under `batch_invariant`, as schedules do.
_ORDERED = (
    *("attention", "embedding", "fp8", "gemm", "indexing"),
    *("lora", "moe", "norm", "quant", "softmax"),
)


def refusal(sku: Sku, dtype: DType, backend: Backend, prefer: Preference) -> str | None:
    """Why the registry or the caller rules a SKU out. Its planner may still refuse."""
    if not backend.runs(sku.backend, sku.op.backends):
        return "it runs on the CPU" if sku.backend == "numpy" else "it needs a GPU"
    if prefer.backend not in (None, sku.backend, backend.name):
        return f"the preference asks for backend {prefer.backend!r}"
    if prefer.choice and prefer.choice[0] != sku.name:
        return f"the choice is {prefer.choice[0]}"
    if backend.gpu and sku.backend != "numpy" and not sku.serves(backend.gpu.capability):
        return f"it needs {sku.entry.arch}, and the GPU is {backend.gpu.arch}"
    if dtype not in sku.dtypes:
        return f"it does not serve {dtype}"
    if prefer.deterministic and not sku.entry.deterministic:
        return "it is not deterministic"
    if prefer.batch_invariant and (reason := _batch_dependence(sku)):
        return f"it is not batch-invariant, since {reason}"
    if sku.entry.math == "tf32" and not prefer.allow_tf32:
        return "TF32 is not allowed"
    if sku.entry.math == "emulated" and not prefer.allow_emulation:
        return "emulation is not allowed"
    return None


def _batch_dependence(sku: Sku) -> str | None:
    op = sku.op
    if not sku.entry.deterministic:
        return "it is not deterministic"
    if op.entry.collective:
        return "the collective library orders its sums by size"
    if sku.entry.bit_stable or sku.backend == "composite":
        return None
    if sku.backend in ("kernel", "numpy") and (op.fuses_within or op.family == "norm"):  # all loops
        return None
    if sku.backend != "kernel":
        return "the library orders its sums by shape"
    ordered = sku.entry.batch_invariant or op.family in _ORDERED
    return None if ordered else "it may order its sums by shape"


def preference_within(op: Op, prefer: Preference) -> Preference:
    """For an op that another's gradient or composite calls. A forced backend binds a fused backward
    pass that has it, and none of the other ops."""
    binds = op.entry.serves and prefer.backend in op.backends
    return prefer._replace(backend=prefer.backend if binds else None, choice=None)


def tf32_override() -> str | None:
    """NVIDIA's libraries obey this variable over what their caller asks."""
    return os.environ.get("NVIDIA_TF32_OVERRIDE")


def precision(chosen: Sequence[tuple[Sku, DType]]) -> Precision:
    """`chosen` is the op's own SKU, then those of the ops that its planner called."""

    def math(sku: Sku, dtype: DType) -> str:
        if sku.backend in _MAY_USE_TF32 and dtype.real is float32 and tf32_override():
            return "ieee" if tf32_override() == "0" else "tf32"
        return sku.entry.math

    (top, dtype), entries = chosen[0], [sku.entry for sku, _ in chosen]
    shortcuts = sorted({math(*pair) for pair in chosen} - {"ieee"})
    return Precision(
        ", ".join(shortcuts) or "ieee",
        top.entry.accumulator or dtype.wide.name,
        all(entry.deterministic for entry in entries),
        all(entry.bit_stable for entry in entries),
    )
