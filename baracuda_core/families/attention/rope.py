"""rope. Its backward pass is the opposite rotation."""

from math import prod
from typing import Any, NamedTuple

from baracuda_core.backends import layout
from baracuda_core.backends.arguments import Packed, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError, require
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import VECTOR_BYTES, Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.ir.operands import Exact, Position, Table
from baracuda_core.schedules.formulas import elementwise
from baracuda_core.schedules.rows import row_kernel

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
    checks.indices(positions=positions)
    checks.broadcasts(x.shape[:2], positions=positions)
    require(positions or x.shape[1] <= cos.shape[0], "'cos' needs a row for each token of 'x'")
    if x.strides[3] != 1:
        return Spec(x.shape, x.dtype)
    return x.like()


def _copy_unrotated(p: Builder, x: Ref, output: Ref, rotated: int) -> None:
    if rotated < x.shape[3] and not output.coincides(x):
        p.copy(*(ref.narrow(3, rotated, x.shape[3] - rotated) for ref in (output, x)))


def _plan_whole(
    p: Builder,
    x: Ref,
    cos: Ref,
    sin: Ref,
    positions: Ref | None,
    interleaved: bool,
    output: Ref,
    inverse: bool,
) -> None:
    """As one loop over both halves of a head, which can join a norm of it."""
    half, fault = cos.shape[1], p.bad_index("positions")
    if interleaved or 2 * half != x.shape[3]:
        raise Refused("only whole heads in halves fuse")
    own, target = (ref.reshape(*x.shape[:3], 2, half) for ref in (x, output))
    across = own.strides[3]
    other = own.view(
        own.shape, geometry.replaced(own.strides, 3, -across), across * x.dtype.itemsize
    )
    values: dict[str, Any] = {
        "at": positions and Exact(positions.reshape(*positions.shape, 1, 1, 1))
    }
    for name, table in ("c", cos), ("s", sin):
        by_token = (
            None if positions else table.narrow(0, 0, x.shape[1]).reshape(x.shape[1], 1, 1, half)
        )
        values[name] = by_token or Table(table, 0, fault, x.dtype.wide)
    formula = """
c, s = (c, s) if at is None else (c[at], s[at])
x * c + other * (s if second != inverse else -s)"""
    second = Position(own.shape, 3)
    elementwise(
        p,
        formula,
        target,
        x.dtype.wide,
        x=own,
        other=other,
        second=second,
        inverse=inverse,
        **values,
    )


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
    if p.fusing:
        return _plan_whole(p, x, cos, sin, positions, interleaved, output, inverse)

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


def heads(ref: Ref) -> Packed:
    """The kernel argument Heads."""
    return struct(ref, *ref.strides[:3])


class Rotation(NamedTuple):
    """What the kernels of rope.cu share. `tensors` are all that one reads and writes."""

    p: Builder
    tensors: list[Ref]
    cos: Ref
    sin: Ref
    positions: Ref | None
    interleaved: bool
    inverse: bool = False

    def launch(
        self, name: str, jobs: list[tuple[Ref, Packed]], *types: DType, overlaps: bool = False
    ) -> None:
        """A job is an input and where it goes."""
        p, cos, dtype = self.p, self.cos, self.tensors[0].dtype
        (batch, tokens, *_), half = self.tensors[0].shape, cos.shape[1]
        vec = layout.aligned_width(VECTOR_BYTES // dtype.itemsize, half)
        for ref in self.tensors:
            steps = (step for step, size in zip(ref.strides[:3], ref.shape) if size > 1)
            vec = layout.aligned_width(vec, ref.align // dtype.itemsize, *steps)
        works = [[half // vec, ceil_div(x.shape[2], _GROUP), tokens, batch] for x, _ in jobs]
        most = max(works, key=prod)
        index = layout.index_type(most)
        rotated = [
            struct(layout.shape_argument(index, work), x.shape[2], heads(x), target)
            for work, (x, target) in zip(works, jobs)
        ]
        positions = self.positions and self.positions.broadcast_to((batch, tokens))
        places: Any = (positions, *positions.strides) if positions else (None, 0, 0)
        fault = p.raising(p.bad_index("positions"))
        angles = struct(p.dense(cos), p.dense(self.sin), *cos.shape, *places, fault)
        flags = f"{self.interleaved}, {self.inverse}".lower()
        kernel = row_kernel(
            "attention/rope.cu",
            name,
            *(f"Rotation<{vec}, {_GROUP}, {flags}>", dtype, f"Shape<{index}, 4>"),
            f"Angles<{cos.dtype.ctype}, {positions.dtype.ctype if positions else 'i64'}>",
            *types,
        )
        grid = ceil_div(prod(most), _THREADS), len(jobs)
        p.launch(kernel, grid, _THREADS, *rotated, angles, overlaps=overlaps)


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
    if p.fusing:
        return _plan_whole(p, x, cos, sin, positions, interleaved, output, inverse)
    x = x if x.strides[3] == 1 else p.dense(x)
    rotation = Rotation(p, [x, output], cos, sin, positions, interleaved, inverse)
    rotation.launch("rope", [(x, heads(output))])
    _copy_unrotated(p, x, output, 2 * cos.shape[1])


def _table_gradients(
    ops: Ops, grad: Value, x: Value, table: Spec, positions: Value | None, interleaved: bool
) -> list[Value]:
    """With pairs as complex numbers, cos + i sin gets grad * conj(x), summed over its tokens."""
    (batch, tokens, heads, _), half = x.shape, table.shape[1]
    wide, axis = dtypes.promote_types(x.dtype, table.dtype).wide, 4 if interleaved else 3

    def parts(value: Value) -> list[Value]:
        sizes = (half, 2) if interleaved else (2, half)
        pairs = value.narrow(3, 0, 2 * half).reshape(batch, tokens, heads, *sizes)
        return [pairs.narrow(axis, k, 1).squeeze(axis) for k in range(2)]

    operands = dict(zip("abgh", (*parts(x), *parts(grad))))
    terms = ops.map("g * a + h * b, h * a - g * b", [wide] * 2, **operands)
    at = positions or ops.arange(tokens, device=x.device)
    blank = ops.zeros(table.shape, dtype=wide, device=x.device)
    sums = (ops.sum(term, 2).sum_to((*at.shape, half)).reshape(at.size, half) for term in terms)
    return [ops.index_add(blank, 0, at.reshape(at.size), rows) for rows in sums]


def gradient(
    ops: Ops,
    needs: set[str],
    grad: Value,
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value | None,
    interleaved: bool,
    inverse: bool = False,
) -> dict[str, Value]:
    """Only the tables' gradients read `x`."""
    found = {}
    if "x" in needs:
        found["x"] = ops.rope_backward(grad, cos, sin, positions, interleaved, not inverse)
    if needs & {"cos", "sin"}:
        d_cos, d_sin = _table_gradients(ops, grad, x, cos, positions, interleaved)
        found.update(cos=d_cos, sin=-d_sin if inverse else d_sin)
    return found
