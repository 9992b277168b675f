"""Checks and kernel arguments that the state-space ops share."""

from collections.abc import Mapping
from typing import Any

from baracuda_core.backends.arguments import Packed, i64, struct
from baracuda_core.backends.ref import Ref
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec


def check_rank(name: str, tensor: Spec, *layouts: str) -> None:
    """A layout names each axis, as in "batch, channels"."""
    if all(tensor.ndim != len(layout.split(",")) for layout in layouts):
        wanted = " or ".join(f"[{layout}]" for layout in layouts)
        raise ArgumentValueError(f"'{name}' has shape {tensor.shape}; it must be {wanted}")


def check_shapes(arguments: Mapping[str, Any], **shapes: Shape) -> None:
    """Of floating-point tensors, where they are given."""
    for name, shape in shapes.items():
        if (tensor := arguments[name]) is None:
            continue
        if tensor.ndim != len(shape) or tensor.shape != shape:
            raise ArgumentValueError(f"'{name}' has shape {tensor.shape}, not {shape}")
        if tensor.dtype.kind != "float":
            raise ArgumentTypeError(f"'{name}' has dtype {tensor.dtype}; convert it to a float")


def check_same_dtype(arguments: Mapping[str, Any], first: str, *others: str) -> None:
    dtype = arguments[first].dtype
    for name in others:
        if (tensor := arguments[name]) and tensor.dtype is not dtype:
            raise ArgumentTypeError(
                f"'{name}' has dtype {tensor.dtype}; convert it to {dtype}, as '{first}'"
            )


def check_groups(groups: int, members: int, what: str) -> None:
    if groups == 0 or members % groups:
        raise ArgumentValueError(f"'B' has {groups} groups, which do not divide {members} {what}")


def strided(ref: Ref | None, rank: int) -> Packed:
    """Strided<T, rank> of sequence.cuh, over the first axes."""
    return struct(ref, i64(*(ref.strides[:rank] if ref else [0] * rank)))
