"""rope. Its backward pass is the opposite rotation."""

from math import prod
from typing import Any

from baracuda_core import dtypes, geometry
from baracuda_core.backends.arguments import struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.errors import ArgumentTypeError, ArgumentValueError, require
from baracuda_core.families import layout
from baracuda_core.families.attention.problem import require_broadcasts, require_indices
from baracuda_core.families.map import Exact, Position, Table, elementwise
from baracuda_core.families.rows import row_kernel
from baracuda_core.spec import VECTOR_BYTES, Spec
from baracuda_core.value import Ops, Value

_THREADS = 256
_GROUP = 2  # heads a thread: 64 bytes in flight


def infer(x: Spec, cos: Spec, sin: Spec, positions: Spec | None) -> Spec:
    require(x.ndim == 4, "'x' must have the shape [batch, tokens, heads, size]")
    if cos.ndim != 2 or sin.shape != cos.shape or 2 * cos.shape[1] > x.shape[3]:
        raise ArgumentValueError(
            f"'cos' {cos.shape} and 'sin' {sin.shape} must both be [positions, pairs], with at "
            f"most {x.shape[3] // 2} pairs"
        )
    if cos.dtype.kind != "float" or sin.dtype is not cos.dtype:
        raise ArgumentTypeError(f"'cos' is {cos.dtype} and 'sin' {sin.dtype}; use one float dtype")
    require_indices(positions=positions)
    require_broadcasts("positions", positions, x.shape[:2])
    require(positions or x.shape[1] <= cos.shape[0], "'cos' needs a row for each token of 'x'")
    if x.strides[3] != 1:
        return Spec(x.shape, x.dtype)
    return x.like()


def _copy_unrotated(p: Builder, x: Ref, output: Ref, rotated: int) -> None:
    if rotated < x.shape[3] and not output.coincides(x):
        p.copy(*(ref.narrow(3, rotated, x.shape[3] - rotated) for ref in (output, x)))


def plan_by_formula(
    p: Builder,
    x: Ref,
    cos: Ref,
    sin: Ref,
    positions: Ref | None,
    interleaved: bool,
    output: Ref,
    inverse: bool = False,
) -> None:
    half, fault = cos.shape[1], p.bad_index("positions")

    def parts(ref: Ref) -> list[Ref]:
        pairs = ref.narrow(3, 0, 2 * half).reshape(
            *x.shape[:3], *((half, 2) if interleaved else (2, half))
        )
        return [pairs.select(4 if interleaved else 3, k) for k in range(2)]

    at = Position((*x.shape[:2], 1, 1), 1)
    values: dict[str, Any] = dict(zip("ab", parts(x)), inverse=inverse)
    values["at"] = Exact(positions.reshape(*positions.shape, 1, 1)) if positions else at
    values.update(
        cosine=Table(cos, 0, fault, x.dtype.wide), sine=Table(sin, 0, fault, x.dtype.wide)
    )
    formula = "c = cosine[at]; s = -sine[at] if inverse else sine[at]; a * c - b * s, b * c + a * s"
    elementwise(p, formula, parts(output), x.dtype.wide, **values)
    _copy_unrotated(p, x, output, 2 * half)


def plan(
    p: Builder,
    x: Ref,
    cos: Ref,
    sin: Ref,
    positions: Ref | None,
    interleaved: bool,
    output: Ref,
    inverse: bool = False,
) -> None:
    (batch, tokens, heads, _), half = x.shape, cos.shape[1]
    x = x if x.strides[3] == 1 else p.dense(x)
    vec = layout.aligned_width(VECTOR_BYTES // x.dtype.itemsize, half)
    for ref in (x, output):
        steps = (step for step, size in zip(ref.strides[:3], ref.shape) if size > 1)
        vec = layout.aligned_width(vec, ref.align // ref.dtype.itemsize, *steps)
    sizes = [half // vec, geometry.ceil_div(heads, _GROUP), tokens, batch]
    index, positions = (
        layout.index_type(sizes),
        positions and positions.broadcast_to((batch, tokens)),
    )
    types = x.dtype, cos.dtype, positions.dtype if positions else dtypes.int64
    places: Any = (positions, *positions.strides) if positions else (None, 0, 0)
    fault = p.raising(p.bad_index("positions"))
    p.launch(
        row_kernel(
            "attention/rope.cu",
            "rope",
            *types,
            vec,
            _GROUP,
            interleaved,
            inverse,
            f"Shape<{index}, 4>",
        ),
        geometry.ceil_div(prod(sizes), _THREADS),
        _THREADS,
        layout.shape_argument(index, sizes),
        heads,
        *(struct(ref, *ref.strides[:3]) for ref in (x, output)),
        struct(p.dense(cos), p.dense(sin), *cos.shape, *places, fault),
    )
    _copy_unrotated(p, x, output, 2 * half)


def gradient(
    ops: Ops,
    grad: Value,
    cos: Value,
    sin: Value,
    positions: Value | None,
    interleaved: bool,
    inverse: bool = False,
) -> Any:
    return ops.rope_backward(grad, cos, sin, positions, interleaved, not inverse)
