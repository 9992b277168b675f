"""Which ops a region of a module's code may hold, and what kind of layer they make it."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from baracuda_core.api.guards import Opaque
from baracuda_core.catalog.op import Op

PRODUCTS = {"linear", "addmm", "conv2d", "convolve"}
_NORMS = {"layer_norm", "rms_norm", "batch_norm", "normalize"}
_ROOTS, _MOMENTS = {"rsqrt", "sqrt", "pow", "std"}, {"mean", "sum", "var", "std"}
_ACTIVATIONS = {"silu", "gelu", "relu", "sigmoid", "tanh", "erf", "mish", "elu", "leaky_relu"}
_JOINS = {"cat", "stack"}
_COPIES = {"astype", "clone", "repeat_interleave", "tile", "pad"}
_OTHERS = PRODUCTS | _NORMS | _MOMENTS | _JOINS | _COPIES
# A router's choice of experts follows the rounding of its scores.
_LEFT = {"softmax", "log_softmax", "cross_entropy", "nll_loss"}
_OF_PARTS = {"norm": _NORMS | _MOMENTS, "mlp": _ACTIVATIONS | {"conv2d"}, "rope": _JOINS}


def is_identity(op: Op, named: dict[str, Any]) -> bool:
    return op.name == "dropout" and not (named["training"] and named["p"])


def _convolution(named: dict[str, Any]) -> str | None:
    """Ours is faster if wide and depthwise. A dense one is cuDNN's either way, and only joins the
    layers around it: in 16 bits, since PyTorch's float32 one takes TF32."""
    channels, inputs, *window = named["weight"].shape
    is_depthwise = inputs == 1 and channels == named["groups"]
    if is_depthwise and min(window) >= 5 and named["stride"] in (1, (1, 1)):
        return "conv2d"
    return "convolve" if named["groups"] == 1 and named["weight"].dtype.itemsize == 2 else None


def admit(op: Op, named: dict[str, Any], parts: frozenset[str]) -> str:
    """The op's name among a region's. Random ops stay PyTorch's, so a seed gives the same draws."""
    fuses = (op.formula or op.entry.view or op.name in _OTHERS) and op.name not in _LEFT
    if not (name := _convolution(named) if op.name == "conv2d" else fuses and op.name):
        raise Opaque(f"{op.name} is left to PyTorch")
    if any(op.name in ops and part not in parts for part, ops in _OF_PARTS.items()):
        raise SwitchedOff
    return name


class SwitchedOff(Opaque):
    pass


def _norm(ops: Sequence[str]) -> str | None:
    """A layer norm takes two moments under one root, and an RMS norm one."""
    if named := next((name for name in ops if name in _NORMS), None):
        return named
    if _MOMENTS.isdisjoint(ops) or _ROOTS.isdisjoint(ops):
        return None
    return "rms_norm" if {"sub", "var", "std"}.isdisjoint(ops) else "layer_norm"


def kind_of(ops: Sequence[str]) -> str | None:
    """For the report. None if fusing such ops would gain nothing."""
    count = Counter(ops)
    if count["conv2d"]:
        return "conv2d"
    turns = count["neg"] or (count["sub"] and count["mul"] >= 4)
    if turns and count["mul"] >= 2 and not _JOINS.isdisjoint(ops):
        return "rope"
    if norm := _norm(ops):
        sums = next(name for name in ops if name != "astype" and name not in PRODUCTS) == "add"
        return f"add_{norm}" if sums and norm in ("rms_norm", "layer_norm") else norm
    products, activates = count["linear"] + count["addmm"], not _ACTIVATIONS.isdisjoint(ops)
    if activates and count["mul"] == 1 and products >= 2:
        return "gated_mlp"
    if activates and (products or count["mul"]):
        return "mlp" if products else "activation"
    return "linear" if products >= 2 else None
